#pragma once

#include "backends/cpu/backward/key_sums.h"
#include "backends/cpu/backward/normalisers.h"
#include "backends/cpu/scorer.h"
#include "backends/cpu/tiles/tile_store.h"

namespace maskfuse::cpu {

/// What a pass over a block is to produce. Each sum has the same terms in the same order whatever
/// else is wanted, so how the work is split never shows in the bits.
struct Wanted {
  bool d_q = false;
  float* sink_terms = nullptr;  ///< With d_q: each row's share of d_sinks, in an array [B, H, Lq].
  KeySums* key_sums = nullptr;  ///< If they are for only some keys, nothing else is wanted.
  bool d_bias = false;          ///< Alone. It is added to.
};

/// What the threads of a backward pass share.
struct BackwardCall {
  const Problem& problem;
  const Upstream& upstream;
  const Gradients& gradients;
  const Kernels& kernels = cpu::kernels();
  Partition partition{problem};
  std::shared_ptr<const TileStore> store = TileStore::of(problem, {kernels.width});
  Normalisers normalisers{problem, kernels, upstream.lse};
};

/// The backward pass of a block, which recomputes its weights. One for each thread.
class Differentiator {
 public:
  explicit Differentiator(const BackwardCall& call);

  Scorer& scorer() { return scorer_; }
  void start(const Visit& visit);
  void run(const Wanted& wanted);

 private:
  /// The lanes' rows of q or d_out, for a product that sums over lanes.
  struct LaneOperand {
    Scratch memory;
    bool finite = true;
  };

  void read_rows(const Wanted& wanted);
  void read_operand(const ConstView& array, Range lanes, LaneOperand& operand);
  Patch differentiate(const Tile& tile, const Wanted& wanted);
  void add_to_keys(const Patch& patch, Matrix factors, const LaneOperand& operand, int64_t channels,
                   Matrix sums, const KeySums::Target& target);
  void add_to_bias(const Patch& patch);
  void write_queries(Word lanes);
  void write_sink_terms(Word lanes, float* terms) const;

  const Problem& problem_;
  const Kernels& kernels_;
  const Upstream& upstream_;
  const Gradients& gradients_;
  const Normalisers& normalisers_;
  Scorer scorer_;

  Block block_ = {};
  Word sighted_ = 0;  // Lanes with a pair that neither the mask nor the bias hides.
  SoftmaxGradient softmax_ = {};
  LaneOperand queries_;
  LaneOperand d_outs_;
  Scratch d_outs_by_channel_;
  Scratch d_queries_by_channel_;
  Scratch d_scores_;
  Scratch softcap_slope_;
  Scratch staging_;
  Scratch paired_;
};

}  // namespace maskfuse::cpu
