#pragma once

#include "backends/cpu/backward/key_terms.h"
#include "backends/cpu/backward/normalisers.h"
#include "backends/cpu/scorer.h"
#include "backends/cpu/tiles/tile_store.h"

namespace maskfuse::cpu {

/// What a pass over a block is to produce: d_q and the terms of its keys, or else those of d_bias.
template <class Real>
struct Wanted {
  KeyTerms<Real>* key_terms = nullptr;
  Real* sink_terms = nullptr;  ///< Each row's share of d_sinks, in an array [B, H, Lq].

  bool d_bias() const { return key_terms == nullptr; }
};

/// What the threads of a backward pass share.
template <class Real>
struct BackwardCall {
  const Problem& problem;
  const Upstream& upstream;
  const Gradients& gradients;
  const Kernels<Real>& kernels = cpu::kernels<Real>(problem.q.dtype);
  Partition partition{problem};
  std::shared_ptr<const TileStore> store = TileStore::of(problem, kernels.engine.tiling);
  Normalisers<Real> normalisers{problem, kernels, upstream.lse};
};

/// The backward pass of a block, which recomputes its weights. One for each thread.
template <class Real>
class Differentiator {
 public:
  explicit Differentiator(const BackwardCall<Real>& call);

  Scorer<Real>& scorer() { return scorer_; }
  void start(const Visit& visit);
  void run(const Wanted<Real>& wanted);

 private:
  /// The lanes' rows of q or d_out, for a product that sums over lanes.
  struct LaneOperand {
    Scratch<Real> memory;
    NonFinite<Real> non_finite;
  };

  void read_rows();
  void read_operand(const ConstView& array, LaneOperand& operand);
  Patch differentiate(const Tile& tile, const Wanted<Real>& wanted);
  void add_to_keys(const Patch& patch, Matrix<Real> factors, const LaneOperand& operand,
                   int64_t channels, Matrix<Real> sums, const KeyTarget<Real>& target);
  void add_to_bias(const Patch& patch);
  void write_queries(Word lanes);
  void write_sink_terms(Word lanes, Real* terms) const;

  const Problem& problem_;
  const Kernels<Real>& kernels_;
  const Engine<Real>& engine_;
  const Upstream& upstream_;
  const Gradients& gradients_;
  const Normalisers<Real>& normalisers_;
  Scorer<Real> scorer_;

  Block block_ = {};
  Word sighted_ = 0;  // Lanes with a pair that neither the mask nor the bias hides.
  SoftmaxGradient<Real> softmax_ = {};
  Range lanes_ = {};  // Those that the operands hold, in whole words.
  LaneOperand queries_;
  LaneOperand d_outs_;
  Scratch<Real> d_outs_by_channel_;
  Scratch<Real> d_queries_by_channel_;
  Scratch<Real> d_scores_;
  Scratch<Real> softcap_slope_;
  Scratch<Real> staging_;
  Scratch<Real> packed_;
};

}  // namespace maskfuse::cpu
