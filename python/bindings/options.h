// A call's keyword options, from the dict that holds those that were given.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include <vector>

#include "arrays.h"
#include "context.h"
#include "maskfuse/attention.h"

namespace maskfuse::python {

inline constexpr std::tuple kKeywords = {
    std::pair("scale", &Options::scale),     std::pair("bias", &Options::bias),
    std::pair("softcap", &Options::softcap), std::pair("sinks", &Options::sinks),
    std::pair("alibi", &Options::alibi),     std::pair("dropout", &Options::dropout),
    std::pair("seed", &Options::seed)};

class GivenOptions {
 public:
  /// Throws at a keyword that is unknown, or a value of the wrong type.
  void take(const nb::dict& values) {
    for (const auto& entry : values) {
      const std::string_view keyword = nb::borrow<nb::str>(entry.first).c_str();
      const auto try_member = [&](const auto& known) {
        if (keyword == known.first) set(known.first, known.second, entry.second);
        return keyword == known.first;
      };
      if (!std::apply([&](const auto&... known) { return (try_member(known) || ...); }, kKeywords))
        throw nb::cast_error();
    }
  }

  Options options(std::string_view call) const {
    Options options = numbers_;
    for (const auto& [name, member, array] : arrays_) options.*member = view_of(call, name, array);
    return options;
  }

 private:
  using ArrayMember = std::optional<ConstView> Options::*;

  template <class Number>
  void set(std::string_view /*name*/, Number Options::* member, nb::handle value) {
    numbers_.*member = nb::cast<Number>(value);
  }

  void set(std::string_view name, ArrayMember member, nb::handle value) {
    arrays_.emplace_back(name, member, Input(value));
  }

  Options numbers_;
  std::vector<std::tuple<std::string_view, ArrayMember, Input>> arrays_;
};

/// The mask, the options, the number of threads, and the context of a call on a GPU.
using Settings = std::tuple<Mask, GivenOptions, int, std::optional<ContextValues>>;

inline const Mask& mask_of(const Settings& settings) { return std::get<Mask>(settings); }

inline Options options_of(std::string_view call, const Settings& settings) {
  const auto& [mask, given, threads, context] = settings;
  Options options = given.options(call);
  options.threads = threads;
  options.cuda = context_of(context);
  return options;
}

}  // namespace maskfuse::python

template <>
struct nanobind::detail::type_caster<maskfuse::python::GivenOptions> {
  NB_TYPE_CASTER(maskfuse::python::GivenOptions, const_name("object"))

  bool from_python(handle object, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      value.take(nanobind::cast<dict>(object));
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }
};
