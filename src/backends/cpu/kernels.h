// The vectorised steps that attention is made of, compiled once for each SIMD target in simd/.
// The rest of the back end is plain C++ that calls them a tile at a time.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>

#include "backends/cpu/matrix.h"
#include "backends/cpu/prefetcher.h"
#include "backends/cpu/scratch.h"
#include "backends/cpu/tiles/tiles.h"
#include "score/dropout.h"

namespace maskfuse::cpu {

inline constexpr float kHiddenScore = -std::numeric_limits<float>::infinity();

/// The weight of a hidden pair, which no visible pair has.
inline constexpr float kMark = -0.0F;

inline bool is_mark(float weight) {
  return std::bit_cast<uint32_t>(weight) == std::bit_cast<uint32_t>(kMark);
}

/// A guarded product leaves out the terms whose weight is kMark, so that a hidden NaN is never
/// multiplied by 0. Otherwise it gives the very same bits.
enum class Guard : uint8_t { kNone, kMarksInA, kMarksInB };

/// C = A · B, or C += A · B. A is read a word at a time, B and C in whole vectors.
struct Product {
  ConstMatrix a;
  const int64_t* a_list = nullptr;  ///< If set, the rows of `a` to use. Not if paired or guarded.
  bool a_transposed = false;
  ConstMatrix b;
  Matrix c;
  const int64_t* c_list = nullptr;  ///< If set, the rows of `c` to use.
  int rows;
  int columns;
  int depth;  ///< In words.
  bool add = false;
  const float* rescale = nullptr;  ///< If set, each column of C is multiplied by this first.
  float* peaks = nullptr;          ///< If set, each is raised to the largest of its column of C.
  bool paired = false;             ///< Words of A and B hold two bfloat16 along the depth.
  Guard guard = Guard::kNone;
};

enum class Layout : uint8_t {
  kKeyMajor,   ///< A row for each key, with lanes along the vectors.
  kLaneMajor,  ///< A row for each lane, with keys along the vectors. For a few queries.
};

/// Which part of a block's scores is being worked on. Matrices of scores are indexed by the lane in
/// the block and by the key in the tile.
struct Patch : Tile {
  Layout layout;
  int first_lane;  ///< With `end_lane`, whole vectors in the key-major layout.
  int end_lane;
  const float* peaks = nullptr;  ///< Each lane's largest score, if it is known already.
};

template <class T>
struct alignas(kCacheLine) PerLane : std::array<T, kBlockLanes> {};

/// Turns q·k into a score. Members that are null or 0 are left out.
struct ScoreRule {
  float scale;
  float softcap;
  ConstMatrix bias;
  const float* alibi_slopes;
  const int32_t* positions;      ///< Of the lanes.
  const int32_t* key_positions;  ///< Of the patch's keys.
  Matrix softcap_slope;          ///< Receives the derivative of the cap.
};

/// The running softmax of a block. Scores count in units, so that plain q·k needs no scaling pass.
struct Softmax {
  float unit;
  PerLane<float> peak;     ///< The largest score so far.
  PerLane<float> total;    ///< The sum of exp(unit · (score − peak)).
  PerLane<float> rescale;  ///< What the last update did to the earlier weights.
};

/// What the backward pass knows of each lane. A weight is exp((score − peak) · unit − offset).
struct SoftmaxGradient {
  float unit;
  PerLane<float> peak;
  PerLane<float> offset;
  PerLane<float> baseline;  ///< d_out · out − d_lse
};

/// The keys whose values are summed at a time. They stay in cache for all their channels, and a
/// longer sum would lose accuracy.
inline int band_size(const ConstRows& values) {
  constexpr int kBandBytes = 8192;
  return std::clamp(kBandBytes / static_cast<int>(values.channels * size_of(values.dtype)), 16, 64);
}

struct Kernels {
  int width;   ///< Floats in a vector.
  bool pairs;  ///< Whether products can be `paired`. If not, the `pair_` members are null.

  bool pairs_up(DType dtype) const { return pairs && dtype == DType::kBFloat16; }
  Tiling tiling(Layout layout) const {
    return layout == Layout::kKeyMajor ? Tiling{width} : Tiling{kBlockLanes, kStreamedTileKeys};
  }
  Range computed_lanes(Layout layout, const Block& block, const Tile& tile) const {
    return layout == Layout::kKeyMajor ? lane_range(tile.lanes, width) : Range{0, block.lanes()};
  }

  // Moving data. Rows are written in whole vectors, padded with zeros, except in a caller's array.
  void (*widen)(const ConstRows& from, Matrix to);
  /// Row r is multiplied by factors[r], if given. A null matrix or a factor of kMark gives zeros.
  void (*narrow)(ConstMatrix from, const float* factors, const Rows& to);
  /// Reads whole vectors of the columns.
  void (*transpose)(ConstMatrix from, int rows, int columns, Matrix to);
  /// For rows of words.
  bool (*all_finite)(const ConstRows& words, bool paired);
  /// Each makes words of bfloat16: from two neighbours in a row, or from two rows. They may work in
  /// place.
  void (*pair_channels)(const ConstRows& from, Matrix to);
  void (*pair_rows)(const ConstRows& from, Matrix to);

  // Products.
  void (*multiply)(const Product& product, Prefetcher& prefetcher);
  /// For a few queries, and rows with whole vectors: scores[lane][key] = queries[lane] · keys[key].
  void (*stream_keys)(ConstMatrix queries, int lanes, const ConstRows& keys, Matrix scores);
  /// Likewise, sums[lane] = Σ weights[lane][key] · values[key], a band at a time.
  void (*stream_values)(ConstMatrix weights, int lanes, const ConstRows& values, Matrix sums);
  /// dots[r] = left[r] · right[r]
  void (*dot_rows)(ConstMatrix left, ConstMatrix right, int rows, int columns, float* dots);
  /// sum[c] = sum[c] · keep + row[c] · factor
  void (*blend)(float* sum, float keep, const float* row, float factor, int columns);

  // Scores, in place.
  void (*adjust)(const Patch& patch, const ScoreRule& rule, Matrix scores);
  /// Sets the scores of hidden pairs to −inf.
  void (*hide)(const Patch& patch, Matrix scores);
  /// Turns scores into weights relative to the new peak, marking hidden ones if asked.
  void (*update_softmax)(const Patch& patch, Softmax& softmax, bool mark, Matrix scores);
  /// `streams` has a number for each lane, and `slots` for each key of the patch.
  void (*drop)(const Patch& patch, const Dropout& dropout, const uint32_t* streams,
               const int32_t* slots, Matrix weights);
  /// Turns scores into probabilities P, and dP into `scale` · dS. Hidden pairs are marked in both.
  void (*differentiate_softmax)(const Patch& patch, const SoftmaxGradient& softmax, float scale,
                                ConstMatrix softcap_slope, Matrix scores, Matrix d_weights);

  /// Multiplies and adds in registers for `steps` steps, and gives the FLOP that took.
  double (*spin)(int64_t steps);
};

/// Those of the SIMD target in use.
const Kernels& kernels();

/// Those compiled for one Highway target, with products of bfloat16 pairs if asked.
const Kernels& kernels_for(int64_t target, bool pairs);

}  // namespace maskfuse::cpu
