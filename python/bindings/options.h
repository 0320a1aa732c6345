#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include "arrays.h"
#include "context.h"
#include "maskfuse/attention.h"

namespace maskfuse::python {

/// The members of `Options`, in order. A tuple crosses from Python faster than keywords do.
using OptionValues =
    std::tuple<std::optional<double>, std::optional<Input>, std::optional<double>,
               std::optional<Input>, std::optional<Input>, double, std::optional<uint64_t>>;

/// The mask, the options, the number of threads, and the context of a call on a GPU.
using Settings = std::tuple<Mask, OptionValues, int, std::optional<ContextValues>>;

inline const Mask& mask_of(const Settings& settings) { return std::get<Mask>(settings); }

inline Options options_of(std::string_view call, const Settings& settings) {
  const auto& [mask, values, threads, context] = settings;
  const auto& [scale, bias, softcap, sinks, alibi, dropout, seed] = values;
  return {.scale = scale,
          .bias = view_of(call, "bias", bias),
          .softcap = softcap,
          .sinks = view_of(call, "sinks", sinks),
          .alibi = view_of(call, "alibi", alibi),
          .dropout = dropout,
          .seed = seed,
          .threads = threads,
          .cuda = context_of(context)};
}

}  // namespace maskfuse::python
