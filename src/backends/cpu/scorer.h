#pragma once

#include "backends/cpu/key_reader.h"
#include "backends/cpu/non_finite.h"
#include "backends/cpu/pair_options.h"
#include "backends/cpu/tiles/partition.h"

namespace maskfuse::cpu {

/// The layout that suits a forward pass. With few lanes, too much of each vector would idle in the
/// key-major one.
template <class Real>
Layout forward_layout(const Problem& problem, const Kernels<Real>& kernels) {
  return most_lanes(problem) <= kernels.engine.most_streamed_lanes ? Layout::kLaneMajor
                                                                   : Layout::kKeyMajor;
}

/// Computes the scores of a block of queries, a tile at a time. Every pass uses it, and whatever
/// its layout it sums q·k in the order that forward does, so all see the same bits. One for each
/// thread.
template <class Real>
class Scorer {
 public:
  Scorer(const Problem& problem, const Kernels<Real>& kernels, Layout layout);
  Scorer(const Scorer&) = delete;
  Scorer& operator=(const Scorer&) = delete;
  ~Scorer() { engine_.stop(); }

  Prefetcher& prefetcher() { return prefetcher_; }

  /// In one tile.
  int most_keys() const { return kernels_.tiling(layout_).most_keys; }

  /// A score of 1 from `score` stands for this much.
  Real unit() const { return options_.unit(); }

  /// Moves on to a block, and forgets what was queued for prefetching.
  void start(const Visit& visit);
  const TileList& tiles() const { return *tiles_; }

  /// Queues the next tile's keys and values, slowly enough to keep memory busy for all of this one.
  /// The products of a single vector of lanes slow themselves.
  void prefetch(const Tile& tile) {
    prefetch(block_, tile, block_.lanes() > kernels_.width ? 2 : 1);
  }

  /// Queues what a visit reads first: its first tile, and its rows of some arrays.
  void prefetch(const Visit& visit, std::initializer_list<const ConstView*> by_query);

  /// Fills `scores()` for a tile of the block, with −inf for hidden pairs. Lanes that see nothing
  /// in the whole block may hold anything, unless `hide_idle_lanes` is set.
  Patch score(const Tile& tile, bool hide_idle_lanes = false, Matrix<Real> softcap_slope = {});
  Matrix<Real> scores() const { return scores_; }

  /// Whether the tile may hide a pair from a lane that sees something.
  bool may_hide(const Tile& tile) const {
    return problem_.scoring.has_bias() || masks(tile, tiles_->lanes());
  }

  /// Turns `scores()` into weights relative to the softmax's new peak, after dropout.
  void weigh(const Patch& patch, Softmax<Real>& softmax, bool mark);

  /// Applies dropout, if there is any.
  void drop(const Patch& patch, Matrix<Real> weights) { options_.drop(patch, weights); }

  ConstRows keys(const Tile& tile) { return keys_.read(block_, tile.keys); }
  ConstRows values(const Tile& tile) { return values_.read(block_, tile.keys); }

  /// The rows, copied if the streaming kernels cannot read them in place.
  Stream streamable(const ConstRows& rows);

  /// Packs the block's rows of an array with a row for each query, as the `columns` of a product.
  void pack_lanes(const ConstView& array, Matrix<Real> columns);

  /// result[key][lane] = rows[key] · columns[·][lane], over the patch.
  void multiply_by_lanes(const Patch& patch, const ConstRows& rows, ConstMatrix<Real> columns,
                         Matrix<Real> result, Real* peaks = nullptr);

  /// sums[channel][lane] = Σ rows[key][channel] · weights[key][lane], over the patch. With `add`,
  /// the old sums are kept, each lane's times its `rescale` if there is one. Unless hidden weights
  /// are `marked`, the rows are taken to be finite. It spoils the weights.
  void sum_over_keys(const Patch& patch, ConstRows rows, Matrix<Real> weights, bool marked,
                     Matrix<Real> sums, bool add, const Real* rescale = nullptr);

 private:
  void prefetch(const Block& block, const Tile& tile, int steps_per_line);
  void read_queries();
  void stream(const Tile& tile);

  /// Whether the tile computes a pair that the mask hides from one of these lanes.
  bool masks(const Tile& tile, Word lanes) const {
    return tile.columns != nullptr ||
           tile.lanes != (lanes & lanes_in(kernels_.computed_lanes(layout_, block_, tile)));
  }

  const Problem& problem_;
  const Kernels<Real>& kernels_;
  const Engine<Real>& engine_;
  Layout layout_;
  bool streams_;  // Whether q·k is summed as the lane-major layout sums it.
  KeyReader<Real> keys_;
  KeyReader<Real> values_;
  PairOptions<Real> options_;
  Prefetcher prefetcher_;

  Block block_ = {};
  const TileList* tiles_ = nullptr;
  ConstMatrix<Real>
      queries_;  // A row for each channel, or for each lane if it streams. Null until read.
  Scratch<Real> query_memory_;
  Scratch<Real> staging_;
  Scratch<Real> scores_;
  Scratch<Real> streamed_;
  Scratch<Real> packed_weights_;
  NonFinite<Real> non_finite_;
  bool has_peaks_ = false;
  PerLane<Real> peaks_;  // The largest of the tile's scores, if the product found them.
};

}  // namespace maskfuse::cpu
