#pragma once

#include "backends/cpu/key_reader.h"
#include "backends/cpu/pair_options.h"

namespace maskfuse::cpu {

/// The layout that suits a forward pass. With few lanes, too much of each vector would idle in the
/// key-major one.
Layout forward_layout(const Problem& problem, const Kernels& kernels);

/// Computes the scores of a block of queries, a tile at a time. Every pass uses it, and whatever
/// its layout it sums q·k in the order that forward does, so all see the same bits. One for each
/// thread.
class Scorer {
 public:
  Scorer(const Problem& problem, const Kernels& kernels, Layout layout);

  const Operands& operands() const { return operands_; }
  Prefetcher& prefetcher() { return prefetcher_; }

  /// In one tile.
  int most_keys() const { return kernels_.tiling(layout_).most_keys; }

  /// A score of 1 from `score` stands for this much.
  float unit() const { return options_.unit(); }

  /// Moves on to a block, and forgets what was queued for prefetching.
  void start(const Visit& visit);
  const TileList& tiles() const { return *tiles_; }

  /// Queues a tile's keys and values.
  void prefetch(const Tile& tile) { prefetch(block_, tile); }

  /// Queues what a visit reads first: its first tile, and its rows of some arrays.
  void prefetch(const Visit& visit, std::initializer_list<const ConstView*> by_query);

  /// Fills `scores()` for a tile of the block, with −inf for hidden pairs. Lanes that see nothing
  /// in the whole block may hold anything, unless `hide_idle_lanes` is set.
  Patch score(const Tile& tile, bool hide_idle_lanes = false, Matrix softcap_slope = {});
  Matrix scores() const { return scores_; }

  /// Whether the tile may hide a pair from a lane that sees something.
  bool may_hide(const Tile& tile) const {
    return problem_.scoring.has_bias() || masks(tile, tiles_->lanes());
  }

  /// Applies dropout, if there is any.
  void drop(const Patch& patch, Matrix weights) { options_.drop(patch, weights); }

  ConstRows keys(const Tile& tile) { return keys_.read(block_, tile.keys); }
  ConstRows values(const Tile& tile) { return values_.read(block_, tile.keys); }

  /// The rows, copied to `scratch` if the streaming kernels cannot read them in place.
  ConstRows streamable(const ConstRows& rows, Matrix scratch) const;

  /// result[key][lane] = rows[key] · columns[·][lane], over the patch.
  void multiply_by_lanes(const Patch& patch, const ConstRows& rows, ConstMatrix columns,
                         Matrix result, float* peaks = nullptr);

  /// A tile's rows of K or V, to be summed over keys.
  struct KeyOperand {
    ConstRows words;
    bool needs_guard;  ///< It holds NaN or infinity, which the tile may hide from some lanes.
  };
  /// Unless it is `checked`, it is taken to be finite.
  KeyOperand key_operand(const ConstRows& rows, const Tile& tile, bool checked = true);

  /// sums[channel][lane] = Σ operand[key][channel] · weights[key][lane], over the patch. With
  /// `add`, the old sums are kept, each lane's times its `rescale` if there is one. It spoils the
  /// weights.
  void sum_over_keys(const Patch& patch, const KeyOperand& operand, Matrix weights, Matrix sums,
                     bool add, const float* rescale = nullptr);

 private:
  void prefetch(const Block& block, const Tile& tile);
  void read_queries();
  void stream(const Tile& tile);

  /// Whether the tile computes a pair that the mask hides from one of these lanes.
  bool masks(const Tile& tile, Word lanes) const {
    return tile.columns != nullptr ||
           tile.lanes != (lanes & lanes_in(kernels_.computed_lanes(layout_, block_, tile)));
  }

  const Problem& problem_;
  const Kernels& kernels_;
  Layout layout_;
  bool streams_;  // Whether q·k is summed as the lane-major layout sums it.
  Operands operands_;
  KeyReader keys_;
  KeyReader values_;
  PairOptions options_;
  Prefetcher prefetcher_;

  Block block_ = {};
  const TileList* tiles_ = nullptr;
  ConstMatrix queries_;  // A row for each channel, or for each lane if it streams. Null until read.
  Scratch query_memory_;
  Scratch staging_;
  Scratch scores_;
  Scratch streamed_;
  PerLane<float> peaks_;
};

}  // namespace maskfuse::cpu
