#pragma once

#include "backends/cpu/operands.h"
#include "plan/problem.h"

namespace maskfuse::cpu {

/// Applies a call's options to the pairs of a tile: softcap, bias, alibi and dropout.
template <class Real>
class PairOptions {
 public:
  PairOptions(const Problem& problem, const Kernels<Real>& kernels, Layout layout);

  /// A score of 1 stands for this much.
  Real unit() const { return adjusts_ ? 1 : static_cast<Real>(scoring_.scale); }

  /// If not, q·k is the score as it is.
  bool adjusts() const { return adjusts_; }

  void start(const Block& block);

  /// Turns q·k into scores.
  void adjust(const Patch& patch, Matrix<Real> softcap_slope, Matrix<Real> scores,
              Prefetcher& prefetcher);

  void drop(const Patch& patch, Matrix<Real> weights);

 private:
  ConstRows bias_by_lane(const Patch& patch, Prefetcher& prefetcher);
  ConstMatrix<Real> read_bias(const Patch& patch, Prefetcher& prefetcher);

  /// The number of each key of the patch, in whole vectors.
  const int32_t* number_keys(const Patch& patch, Numbering number);

  const Scoring& scoring_;
  PlacesView places_;
  const Kernels<Real>& kernels_;
  bool adjusts_;

  Block block_ = {};
  Scratch<Real> bias_by_lane_;
  Scratch<Real> bias_by_key_;
  PerLane<Real> alibi_slopes_ = {};
  PerLane<int32_t> positions_ = {};
  PerLane<uint32_t> streams_ = {};
  std::array<int32_t, kStreamedTileKeys> key_numbers_;
};

}  // namespace maskfuse::cpu
