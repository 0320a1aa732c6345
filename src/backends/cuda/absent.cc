// Stands in for the back end in a build without CUDA.
#include "backends/cuda/back_end.h"
#include "backends/memory.h"
#include "core/text.h"

namespace maskfuse::cuda {
namespace {

[[noreturn]] void refuse(std::string_view call, Device device) {
  fail<TypeError>(
      call, ": the arrays are on ", device, ", but this build has no CUDA. ",
      "In maskfuse's source folder, run: ", "pip install . -C cmake.define.MASKFUSE_CUDA=ON");
}

}  // namespace

bool is_built() { return false; }

Mask scan(const ConstView& array, const Context& /*context*/) {
  refuse("from_dense", array.device);
}

Mask scan_bias(const ConstView& array, const std::optional<ConstView>& /*gap*/,
               const Context& /*context*/) {
  refuse("from_bias", array.device);
}

std::shared_ptr<const Scan> scan_for(const Mask& /*mask*/, const Problem& /*problem*/) {
  return nullptr;
}

std::unique_ptr<Memory> device_memory(Device device, const Context& /*context*/) {
  refuse("KVCache", device);
}

std::span<const Kernel> kernels(std::string_view call, Device device) { refuse(call, device); }

}  // namespace maskfuse::cuda
