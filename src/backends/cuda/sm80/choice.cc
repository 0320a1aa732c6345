#include "backends/cuda/sm80/choice.h"

#include <algorithm>

namespace maskfuse::cuda::sm80 {

std::optional<Choice<ForwardShape>> choose_forward(const Session& session, const Problem& problem,
                                                   int64_t rows, bool decodes) {
  constexpr size_t kReservedBytes = 1024;  // Of shared memory, by CUDA for each block.
  ForwardShape shape{};
  for (const ForwardShape& other : kForwardShapes) {
    if (other.element_bytes != size_of(problem.q.dtype) || (decodes && !other.decodes)) continue;
    shape = other;
    const size_t each = shape.shared_bytes(shape.most_warps, problem.head_size, problem.value_size);
    const size_t all = shape.blocks * (each + kReservedBytes) - kReservedBytes;
    if (problem.value_size <= shape.channels && all <= session.shared_bytes()) break;
  }
  const int64_t wanted = ceil_div<int64_t>(rows, shape.warp_rows());
  for (int warps = std::min<int64_t>(wanted, shape.most_warps); warps > 0; warps /= 2) {
    const size_t bytes = shape.shared_bytes(warps, problem.head_size, problem.value_size);
    if (bytes <= session.shared_bytes()) return {{shape, {warps, bytes}}};
  }
  return std::nullopt;
}

std::optional<Choice<BackwardShape>> choose_backward(const Session& session,
                                                     const Problem& problem) {
  for (const BackwardShape& shape : kBackwardShapes) {
    const size_t bytes = shape.shared_bytes(problem.head_size, problem.value_size);
    if (shape.element_bytes == size_of(problem.q.dtype) && bytes <= session.shared_bytes() &&
        std::max(problem.head_size, problem.value_size) <= shape.channels) {
      return {{shape, {shape.warps(), bytes}}};
    }
  }
  return std::nullopt;
}

}  // namespace maskfuse::cuda::sm80
