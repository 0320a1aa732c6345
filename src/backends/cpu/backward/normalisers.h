#pragma once

#include <vector>

#include "backends/cpu/operands.h"
#include "backends/cpu/tiles/partition.h"

namespace maskfuse::cpu {

/// How each row's scores become forward's weights again.
///
/// As a rule the log-sum-exp says that. But a large one has rounded away part of the logarithm, and
/// at 1e9 all of it, so such a row has its peak and total worked out anew, as forward did. Unless
/// they disagree with it: then it is that of more keys than the call has, as in a ring, and stands.
template <class Real>
class Normalisers {
 public:
  /// A weight is exp((score − peak) · unit − offset), in the units of `Scorer`.
  struct Row {
    Real peak;
    Real offset;
  };

  Normalisers(const Problem& problem, const Kernels<Real>& kernels, const ConstView& lse);

  Row row(int64_t sample, int64_t head, int64_t query) const;

  /// The probability of the row's sink, which must not be −inf.
  Real sink_share(int64_t sample, int64_t head, int64_t query, Real sink) const;

 private:
  struct Reworked {
    Row row;
    Real sink_share;
  };

  Real lse(int64_t sample, int64_t head, int64_t query) const {
    return row_number<Real>(lse_, sample, head, query);
  }
  int64_t index(int64_t sample, int64_t head, int64_t query) const {
    return (sample * problem_.heads + head) * problem_.queries + query;
  }
  bool has_large_row(const Block& block) const;
  void rework(const Kernels<Real>& kernels, const Partition& partition,
              std::span<const int64_t> blocks);

  const Problem& problem_;
  const ConstView& lse_;
  std::vector<Reworked> reworked_;  // [B, H, Lq], or empty if no row needs it.
};

}  // namespace maskfuse::cpu
