// How calls on CUDA arrays run. They are queued on a stream, and return without waiting for it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "maskfuse/mask.h"
#include "maskfuse/view.h"

namespace maskfuse::cuda {

/// Gives device memory, aligned to 256 bytes. It is released while work that uses it is still
/// queued, so it may be reused only in the stream's order, as with `cudaMallocAsync`.
using Allocator = std::function<std::shared_ptr<void>(size_t bytes)>;

struct Context {
  void* stream = nullptr;  ///< A `cudaStream_t` of the arrays' device. It may be capturing.
  Allocator allocate;      ///< By default, a pool of the library's own.

  /// Backward gives the same bits on each run, as forward always does.
  bool deterministic = false;

  /// A number on the device that is added to `Options::seed` when the kernel runs. A captured graph
  /// that changes it drops other weights on each replay.
  const uint64_t* seed_offset = nullptr;

  /// `allocate` also serves plans outside a capture. They last as long as their mask, which for
  /// `causal()` and `Mask()` is until the program ends.
  bool allocates_plans = false;
};

/// Whether the library was built with MASKFUSE_CUDA=ON.
bool is_built();

/// `from_dense` for a bool array on a device, which is scanned there without waiting. Attention on
/// the same stream reads the result in place, also under `&`, `|` and `~`. Any other use first
/// copies its bits to the host.
Mask scan(const ConstView& array, const Context& context = {});

/// The same for an array that is added to the scores, and must also be given as `Options::bias`.
/// It hides −inf, and what lies more than `gap` below its row's largest entry. That changes no
/// result if `gap`, one number on the device, is far more than the scores span.
Mask scan_bias(const ConstView& array, const std::optional<ConstView>& gap = {},
               const Context& context = {});

}  // namespace maskfuse::cuda
