// Stands in for the back end in a build without CUDA.
#include "core/text.h"
#include "cuda/back_end.h"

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

void forward(const Problem& problem, const View& /*out*/, const std::optional<View>& /*lse*/) {
  refuse("attention", problem.q.device);
}

void backward(const Problem& problem, const Upstream& /*upstream*/,
              const Gradients& /*gradients*/) {
  refuse("attention_backward", problem.q.device);
}

void weights(const Problem& problem, const View& /*weights*/) {
  refuse("attention_weights", problem.q.device);
}

void merge(std::span<const ConstView> /*outs*/, std::span<const ConstView> /*lses*/,
           const View& out, const View& /*lse*/, const Context& /*context*/) {
  refuse("merge", out.device);
}

}  // namespace maskfuse::cuda
