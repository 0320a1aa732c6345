// PyTorch's stream and allocator, as a call on a GPU takes them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include "gil.h"
#include "maskfuse/cuda.h"

namespace maskfuse::python {

namespace nb = nanobind;

/// The members of `cuda::Context`, in order, with addresses as integers. The allocator gives an
/// object that owns the memory and has `data_ptr()`.
using ContextValues = std::tuple<uintptr_t, nb::handle, bool, uintptr_t>;

inline cuda::Context context_of(const std::optional<ContextValues>& values) {
  if (!values) return {};
  // NOLINTBEGIN(performance-no-int-to-ptr)
  const auto allocate = [allocator = std::get<nb::handle>(*values)](size_t bytes) {
    const WithGil gil;
    nb::object owner = allocator(bytes);
    auto* const address = reinterpret_cast<void*>(nb::cast<uintptr_t>(owner.attr("data_ptr")()));
    return std::shared_ptr<void>(address, [handle = owner.release()](void*) {
      if (!nb::is_alive()) return;  // The plans of `causal()` outlive Python.
      const WithGil gil;
      handle.dec_ref();
    });
  };
  const auto& [stream, allocator, deterministic, seed_offset] = *values;
  // On another stream `torch.compile` may be warming a graph up, and then refuses to go on if any
  // memory outlives the call.
  const bool allocates_plans = stream == 0;
  return {reinterpret_cast<void*>(stream), allocate, deterministic,
          reinterpret_cast<const uint64_t*>(seed_offset), allocates_plans};
  // NOLINTEND(performance-no-int-to-ptr)
}

}  // namespace maskfuse::python
