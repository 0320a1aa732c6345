#pragma once

#include <optional>

#include "backends/cpu/kernels.h"
#include "core/elements.h"
#include "score/row_sum.h"

namespace maskfuse::cpu {

/// Attention of one block over some of its keys, before the division by the total weight.
struct Partial {
  explicit Partial(int64_t value_size, int lanes = kBlockLanes)
      : channels(static_cast<int>(value_size)), sums(lanes, value_size) {}

  /// Its peak counts in the softmax's units.
  RowSum<float> row(int lane) const {
    return has_lane(lanes, lane) ? RowSum<float>{softmax.peak[lane], softmax.total[lane]}
                                 : RowSum<float>();
  }

  int channels;
  Softmax softmax;
  Word lanes = 0;  ///< Those that the mask lets see a key. The rest hold anything.
  Scratch sums;    ///< A row for each lane: the values, weighted relative to its peak.
};

/// What turns a lane of a Partial into its result.
struct Normaliser {
  float factor;  ///< kMark if the lane saw nothing.
  RowSum<float> with_sink;
};

inline float sink_of(const ConstView& sinks, int64_t head) {
  return sinks.data != nullptr ? static_cast<float>(get(sinks, head)) : kHiddenScore;
}

inline Normaliser normaliser(const Partial& partial, int lane, float sink) {
  RowSum<float> row = partial.row(lane);
  if (row.total == 0) return {kMark, RowSum<float>::of(sink)};
  row.peak *= partial.softmax.unit;
  const float kept = row.join(RowSum<float>::of(sink)).own;
  return {kept / row.total, row};
}

/// Adds the keys of `other` to those of `into`.
void join(const Kernels& kernels, Partial& into, const Partial& other);

/// Normalises a block that has seen all of its keys, and writes it out.
void write_result(const Kernels& kernels, const Partial& partial, const Block& block,
                  const ConstView& sinks, const View& out, const std::optional<View>& lse);

}  // namespace maskfuse::cpu
