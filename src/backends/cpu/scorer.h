#pragma once

#include "backends/cpu/key_reader.h"
#include "backends/cpu/operands.h"

namespace maskfuse::cpu {

/// Computes the scores of a block of queries, a tile at a time. Every pass uses it, so they all see
/// the same bits. One for each thread.
class Scorer {
 public:
  Scorer(const Problem& problem, const Kernels& kernels, Layout layout);

  const Operands& operands() const { return operands_; }
  Prefetcher& prefetcher() { return prefetcher_; }

  /// In one tile.
  int most_keys() const { return kernels_.tiling(layout_).most_keys; }

  /// A score of 1 from `score` stands for this much.
  float unit() const { return adjusts_ ? 1.0F : static_cast<float>(problem_.scoring.scale); }

  /// Reads the queries of a block, which must have tiles.
  void start(const Visit& visit);

  /// Queues a tile's keys and values.
  void prefetch(const Block& block, const Tile& tile) {
    prefetcher_.push(values_.source(block, tile));
    prefetcher_.push(keys_.source(block, tile));
  }

  /// Queues what a visit reads first: its first tile, and its rows of some arrays.
  void prefetch(const Visit& visit, std::initializer_list<const ConstView*> by_query);

  /// Fills `scores()` for a tile of that block, with −inf for hidden pairs. Lanes that see nothing
  /// in the whole block may hold anything, unless `hide_idle_lanes` is set.
  Patch score(const Tile& tile, bool hide_idle_lanes = false, Matrix softcap_slope = {});
  Matrix scores() const { return scores_; }

  /// Whether the tile may hide a pair from a lane that sees something.
  bool may_hide(const Tile& tile) const {
    return tile.first_column >= 0 || tile.lanes != tiles_->lanes() || problem_.scoring.has_bias();
  }

  /// Applies dropout, if there is any.
  void drop(const Patch& patch, Matrix weights) const {
    if (problem_.scoring.dropout.active())
      kernels_.drop(patch, problem_.scoring.dropout, streams_.data(), weights);
  }

  ConstRows keys(Range range) { return keys_.read(block_, range); }
  ConstRows values(Range range) { return values_.read(block_, range); }

  /// The rows, copied to `scratch` if the streaming kernels cannot read them in place.
  ConstRows streamable(const ConstRows& rows, Matrix scratch) const;

  /// result[key][lane] = rows[key] · columns[·][lane], over the patch.
  void multiply_by_lanes(const Patch& patch, const ConstRows& rows, ConstMatrix columns,
                         Matrix result, float* peaks = nullptr);

  /// A tile's rows of K or V, to be summed over keys.
  struct KeyOperand {
    ConstMatrix words;
    int channels;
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
  ConstMatrix read_bias(const Patch& patch);

  const Problem& problem_;
  const Kernels& kernels_;
  Layout layout_;
  Operands operands_;
  KeyReader keys_;
  KeyReader values_;
  bool adjusts_;
  Prefetcher prefetcher_;

  Block block_ = {};
  const TileList* tiles_ = nullptr;
  ConstMatrix queries_;  // In the key-major layout, a row for each channel.
  Scratch query_memory_;
  Scratch staging_;
  Scratch scores_;
  Scratch bias_;
  PerLane<float> peaks_;
  PerLane<float> alibi_slopes_ = {};
  PerLane<int32_t> positions_ = {};
  PerLane<uint32_t> streams_ = {};
};

}  // namespace maskfuse::cpu
