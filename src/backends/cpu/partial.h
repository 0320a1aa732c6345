#pragma once

#include <cmath>

#include "backends/cpu/kernels.h"
#include "core/elements.h"

namespace maskfuse::cpu {

/// Attention of one block over some of its keys, before the division by the total weight.
struct Partial {
  explicit Partial(int64_t value_size, int lanes = kBlockLanes)
      : channels(static_cast<int>(value_size)), sums(lanes, value_size) {}

  int channels;
  Softmax softmax;
  Word lanes = 0;  ///< Those that the mask lets see a key. The rest hold anything.
  Scratch sums;    ///< A row for each lane: the values, weighted relative to its peak.
};

/// What turns a lane of a Partial into its result.
struct Normaliser {
  float factor;  ///< kMark if the lane saw nothing.
  float peak;
  float total;  ///< The log-sum-exp is peak + log(total).
};

inline float sink_of(const ConstView& sinks, int64_t head) {
  return sinks.data != nullptr ? static_cast<float>(get(sinks, head)) : kHiddenScore;
}

inline Normaliser normaliser(const Partial& partial, int lane, float sink) {
  const float total = (partial.lanes >> lane & 1) != 0 ? partial.softmax.total[lane] : 0.0F;
  if (total == 0) return {kMark, sink, 1.0F};
  const float peak = partial.softmax.peak[lane] * partial.softmax.unit;
  if (sink == kHiddenScore) return {1 / total, peak, total};
  const float top = std::max(peak, sink);
  const float keep = std::exp(peak - top);
  const float with_sink = total * keep + std::exp(sink - top);
  return {keep / with_sink, top, with_sink};
}

/// Adds the keys of `other` to those of `into`.
void join(const Kernels& kernels, Partial& into, const Partial& other);

/// Normalises a block that has seen all of its keys, and writes it out.
void write_result(const Kernels& kernels, const Partial& partial, const Block& block,
                  const ConstView& sinks, const View& out, const std::optional<View>& lse);

}  // namespace maskfuse::cpu
