#include "backends/cpu/key_reader.h"

namespace maskfuse::cpu {
namespace {

constexpr int32_t kGroupKeys = 16;

int32_t ring_capacity(const Problem& problem, const ConstView& array) {
  constexpr int64_t kLeastUses = 8;
  constexpr int64_t kMostBytes = int64_t{8} << 20;
  const int64_t channels = array.shape[3];
  const int64_t widest = problem.plan->widest_row();
  const bool is_ideal =
      array.dtype == DType::kFloat32 && array.strides[3] == 1 && array.strides[2] == channels;
  // The blocks that read a key, were the rows of the mask spread evenly over the keys.
  const int64_t uses = problem.group() * problem.queries * problem.plan->mean_row() /
                       (std::max<int64_t>(problem.keys, 1) * kBlockLanes);
  const auto capacity = static_cast<int64_t>(std::bit_ceil<uint64_t>(
      std::clamp<int64_t>(problem.keys, kGroupKeys, widest + 2 * kBlockLanes)));
  const bool fits = capacity * padded(channels) * int64_t{sizeof(float)} <= kMostBytes;
  return !is_ideal && channels > 0 && uses >= kLeastUses && fits ? static_cast<int32_t>(capacity)
                                                                 : 0;
}

}  // namespace

KeyReader::KeyReader(const Problem& problem, const ConstView& array, const Kernels& kernels,
                     bool takes_floats)
    : array_(array),
      kernels_(kernels),
      capacity_(takes_floats ? ring_capacity(problem, array) : 0),
      ring_(capacity_, array.shape[3]),
      held_(capacity_ / kGroupKeys, -1) {}

bool KeyReader::holds(const Block& block, Range keys) const {
  for (int32_t first = keys.begin & -kGroupKeys; first < keys.end; first += kGroupKeys) {
    if (held_[slot(first) / kGroupKeys] != label(block, first)) return false;
  }
  return !wraps(keys);
}

ConstRows KeyReader::in_ring(Range keys) const {
  return rows_of(ring_.from(slot(keys.begin)), keys.size(), static_cast<int>(array_.shape[3]));
}

ConstRows KeyReader::read_copy(const Block& block, Range keys) {
  if (wraps(keys)) return in_place(block, keys);
  for (int32_t first = keys.begin & -kGroupKeys; first < keys.end; first += kGroupKeys) {
    int64_t& held = held_[slot(first) / kGroupKeys];
    if (held == label(block, first)) continue;
    held = label(block, first);
    const auto end = static_cast<int32_t>(std::min<int64_t>(first + kGroupKeys, array_.shape[2]));
    kernels_.widen(in_place(block, {first, end}), ring_.from(slot(first)));
  }
  return in_ring(keys);
}

}  // namespace maskfuse::cpu
