#pragma once

#include <optional>

#include "backends/cpu/kernels.h"
#include "core/elements.h"
#include "score/row_sum.h"

namespace maskfuse::cpu {

/// Attention of one block over some of its keys, before the division by the total weight.
template <class Real>
struct Partial {
  explicit Partial(int64_t value_size, int lanes = kBlockLanes)
      : channels(static_cast<int>(value_size)), sums(lanes, value_size) {}

  /// Its peak counts in the softmax's units.
  RowSum<Real> row(int lane) const {
    return has_lane(lanes, lane) ? RowSum<Real>{softmax.peak[lane], softmax.total[lane]}
                                 : RowSum<Real>();
  }

  int channels;
  Softmax<Real> softmax;
  Word lanes = 0;      ///< Those that the mask lets see a key. The rest hold anything.
  Scratch<Real> sums;  ///< A row for each lane: the values, weighted relative to its peak.
};

/// What turns a lane of a Partial into its result.
template <class Real>
struct Normaliser {
  Real factor;  ///< kMark if the lane saw nothing.
  RowSum<Real> with_sink;
};

template <class Real>
Real sink_of(const ConstView& sinks, int64_t head) {
  return sinks.data != nullptr ? static_cast<Real>(get(sinks, head)) : kHiddenScore;
}

template <class Real>
Normaliser<Real> normaliser(const Partial<Real>& partial, int lane, Real sink) {
  RowSum<Real> row = partial.row(lane);
  if (row.total == 0) return {kMark, RowSum<Real>::of(sink)};
  row.peak *= partial.softmax.unit;
  const Real kept = row.join(RowSum<Real>::of(sink)).own;
  return {kept / row.total, row};
}

/// Adds the keys of `other` to those of `into`.
template <class Real>
void join(const Kernels<Real>& kernels, Partial<Real>& into, const Partial<Real>& other);

/// Normalises a block that has seen all of its keys, and writes it out.
template <class Real>
void write_result(const Kernels<Real>& kernels, const Partial<Real>& partial, const Block& block,
                  const ConstView& sinks, const View& out, const std::optional<View>& lse);

}  // namespace maskfuse::cpu
