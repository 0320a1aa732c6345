#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "gil.h"
#include "options.h"

namespace maskfuse::python {
namespace {

/// The members of `Explanation`, in order.
auto explain_call(const Input& q, const Input& k, const Input& v, const Settings& settings) {
  constexpr std::string_view kCall = "explain";
  const std::array inputs = {view_of(kCall, "q", q), view_of(kCall, "k", k),
                             view_of(kCall, "v", v)};
  const Explanation found =
      explain(inputs[0], inputs[1], inputs[2], mask_of(settings), options_of(kCall, settings));
  std::vector<std::pair<std::string, std::string>> passed_over;
  passed_over.reserve(found.passed_over.size());
  for (const auto& [kernel, reason] : found.passed_over) passed_over.emplace_back(kernel, reason);
  return std::tuple(found.kernel, found.method, passed_over, found.visible_pairs,
                    found.computed_pairs);
}

}  // namespace

void bind_explain(nb::module_& module) { module.def("explain", &explain_call, ReleaseGil()); }

}  // namespace maskfuse::python
