#include "mask/kinds/stencil.h"

#include <utility>

namespace maskfuse {
namespace {

int32_t end_of(const Box& box) {
  int64_t last = box.first;
  for (int axis = 0; axis < 3; ++axis) last += (box.counts[axis] - 1) * box.strides[axis];
  return static_cast<int32_t>(last + 1);
}

/// Takes the axis along which keys are neighbours out of the box, and gives its count.
int64_t take_interval(Box& box) {
  int64_t keys = 1;
  for (int axis = 0; axis < 3; ++axis) {
    if (box.strides[axis] == 1) keys *= std::exchange(box.counts[axis], 1);
  }
  return keys;
}

template <class Visit>
void for_each_interval_of(Box box, const Visit& visit) {
  const int64_t keys = take_interval(box);
  for (int64_t x = 0; x < box.counts[0]; ++x) {
    for (int64_t y = 0; y < box.counts[1]; ++y) {
      for (int64_t z = 0; z < box.counts[2]; ++z) {
        const int64_t begin =
            box.first + x * box.strides[0] + y * box.strides[1] + z * box.strides[2];
        visit(static_cast<int32_t>(begin), static_cast<int32_t>(begin + keys));
      }
    }
  }
}

}  // namespace

void add_box(const void* owner, const Box& box, int64_t most, BitPool& pool, RowList& out) {
  const Span reach = {static_cast<int32_t>(box.first), end_of(box)};
  Box starts = box;
  const int64_t keys = take_interval(starts);
  const int64_t intervals = starts.counts[0] * starts.counts[1] * starts.counts[2];
  if (intervals * keys == reach.end - reach.begin) return out.add(reach);
  if (intervals <= kFewIntervals) {
    return for_each_interval_of(box, [&](int32_t begin, int32_t end) { out.add({begin, end}); });
  }

  // Bits move only by whole words, so there is a stencil for each place in a word.
  Box stencil = box;
  stencil.first %= kWordBits;
  stencil.counts[0] = most;
  const int64_t origin =
      pool.remembered(owner, {stencil.first, most, box.counts[1], box.counts[2]}, [&] {
        const Span bits = pool.allocate(0, end_of(stencil));
        for_each_interval_of(stencil, [&](int32_t from, int32_t to) { pool.show(bits, from, to); });
        return bits.origin;
      });
  out.add({reach.begin, reach.end, origin - reach.first_word()});
}

}  // namespace maskfuse
