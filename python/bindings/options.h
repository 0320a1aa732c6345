#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include "arrays.h"
#include "maskfuse/attention.h"

namespace maskfuse::python {

/// The members of `Options`, in order. A tuple crosses from Python faster than keywords do.
using OptionValues =
    std::tuple<std::optional<double>, std::optional<Input>, std::optional<double>,
               std::optional<Input>, std::optional<Input>, double, std::optional<uint64_t>>;

/// The mask, the options and the number of threads.
using Settings = std::tuple<Mask, OptionValues, int>;

inline const Mask& mask_of(const Settings& settings) { return std::get<Mask>(settings); }

inline Options options_of(std::string_view call, const Settings& settings) {
  const auto& [mask, values, threads] = settings;
  const auto& [scale, bias, softcap, sinks, alibi, dropout, seed] = values;
  return {.scale = scale,
          .bias = view_of(call, "bias", bias),
          .softcap = softcap,
          .sinks = view_of(call, "sinks", sinks),
          .alibi = view_of(call, "alibi", alibi),
          .dropout = dropout,
          .seed = seed,
          .threads = threads};
}

}  // namespace maskfuse::python
