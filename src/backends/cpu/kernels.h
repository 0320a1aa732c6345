// The vectorised steps that attention is made of, compiled in simd/ for each SIMD target, in float
// and in double. The rest of the back end is plain C++ that calls them a tile at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "backends/cpu/engines/engine.h"
#include "backends/cpu/scratch.h"
#include "score/dropout.h"

namespace maskfuse::cpu {

inline constexpr float kHiddenScore = -std::numeric_limits<float>::infinity();

/// The weight of a hidden pair, which no visible pair has.
inline constexpr float kMark = -0.0F;

template <class Real>
bool is_mark(Real weight) {
  return weight == 0 && std::signbit(weight);
}

enum class Layout : uint8_t {
  kKeyMajor,   ///< A row for each key, with lanes along the vectors.
  kLaneMajor,  ///< A row for each lane, with keys along the vectors. For a few queries.
};

/// The most lanes of a block in the lane-major layout.
inline constexpr int kStreamedLanes = 32;

/// Which part of a block's scores is being worked on. Matrices of scores are indexed by the lane in
/// the block and by the key in the tile.
struct Patch : Tile {
  Layout layout;
  int first_lane;  ///< With `end_lane`, whole vectors in the key-major layout.
  int end_lane;
};

template <class T>
struct alignas(kCacheLine) PerLane : std::array<T, kBlockLanes> {};

/// Turns q·k into a score. Members that are null or 0 are left out.
template <class Real>
struct ScoreRule {
  Real scale;
  Real softcap;
  ConstMatrix<Real> bias;
  const Real* alibi_slopes;
  const int32_t* positions;      ///< Of the lanes.
  const int32_t* key_positions;  ///< Of the patch's keys.
  Matrix<Real> softcap_slope;    ///< Receives the derivative of the cap.
};

/// The running softmax of a block. Scores count in units, so that plain q·k needs no scaling pass.
template <class Real>
struct Softmax {
  Real unit;
  PerLane<Real> peak;     ///< The largest score so far.
  PerLane<Real> total;    ///< The sum of exp(unit · (score − peak)).
  PerLane<Real> rescale;  ///< What the last update did to the earlier weights.
};

/// What the backward pass knows of each lane. A weight is exp((score − peak) · unit − offset).
template <class Real>
struct SoftmaxGradient {
  Real unit;
  PerLane<Real> peak;
  PerLane<Real> offset;
  PerLane<Real> baseline;  ///< d_out · out − d_lse
};

/// A tile's rows of K or V for a few queries. A row holds one or more heads, in whole vectors.
struct Stream {
  ConstRows rows;
  int heads;
  int lanes;  ///< Of each head.

  ConstRows head(int number) const {
    const int size = rows.channels / heads;
    return rows.columns(number * size, size);
  }
};

template <class Real>
struct Kernels {
  int width;  ///< Reals in a vector.
  Engine<Real> engine;

  Tiling tiling(Layout layout) const {
    return layout == Layout::kKeyMajor ? engine.tiling : Tiling{kBlockLanes, kStreamedTileKeys};
  }
  Range computed_lanes(Layout layout, const Block& block, const Tile& tile) const {
    return layout == Layout::kKeyMajor ? lane_range(tile.lanes, engine.tiling.width)
                                       : Range{0, block.lanes()};
  }

  // Moving data. Rows are written in whole vectors, padded with zeros, except in a caller's array.
  void (*widen)(const ConstRows& from, Matrix<Real> to);
  /// Row r is multiplied by factors[r], if given. A null matrix or a factor of kMark gives zeros.
  void (*narrow)(ConstMatrix<Real> from, const Real* factors, const Rows& to);
  /// Reads whole vectors of the columns.
  void (*transpose)(ConstMatrix<Real> from, int rows, int columns, Matrix<Real> to);
  bool (*all_finite)(const ConstRows& rows);

  // Products that are bound by memory, and need no engine. They may overwrite the kWidestVector
  // scores or weights that follow a lane's last.
  /// scores[lane][key] = queries[lane] · keys[key]
  void (*stream_keys)(ConstMatrix<Real> queries, const Stream& keys, Matrix<Real> scores);
  /// sums[lane] = Σ weights[lane][key] · values[key]
  void (*stream_values)(Matrix<Real> weights, const Stream& values, Matrix<Real> sums);
  /// dots[r] = left[r] · right[r]
  void (*dot_rows)(ConstMatrix<Real> left, ConstMatrix<Real> right, int rows, int columns,
                   Real* dots);
  /// sum[c] = sum[c] · keep + row[c] · factor
  void (*blend)(Real* sum, Real keep, const Real* row, Real factor, int columns);

  // Scores, in place.
  void (*adjust)(const Patch& patch, const ScoreRule<Real>& rule, Matrix<Real> scores);
  /// Sets the scores of hidden pairs to −inf.
  void (*hide)(const Patch& patch, Matrix<Real> scores);
  /// Turns scores into weights relative to the new peak, marking hidden ones if asked. `peaks` has
  /// each lane's largest score, or is null.
  void (*update_softmax)(const Patch& patch, const Real* peaks, Softmax<Real>& softmax, bool mark,
                         Matrix<Real> scores);
  /// `streams` has a number for each lane, and `slots` for each key of the patch.
  void (*drop)(const Patch& patch, const Dropout& dropout, const uint32_t* streams,
               const int32_t* slots, Matrix<Real> weights);
  /// Turns scores into probabilities P, and dP into `scale` · dS. Hidden pairs are marked in both.
  void (*differentiate_softmax)(const Patch& patch, const SoftmaxGradient<Real>& softmax,
                                Real scale, ConstMatrix<Real> softcap_slope, Matrix<Real> scores,
                                Matrix<Real> d_weights);

  /// Multiplies and adds in registers for `steps` steps, and gives the FLOP that took.
  double (*spin)(int64_t steps);
};

/// Those of the SIMD target in use, with its engine for inputs of this dtype.
template <class Real>
const Kernels<Real>& kernels(DType dtype);
template <>
const Kernels<float>& kernels(DType dtype);
template <>
const Kernels<double>& kernels(DType dtype);

/// Those compiled for one Highway target, with the engine of fused multiply-adds.
const Kernels<float>& float_kernels(int64_t target);
const Kernels<double>& double_kernels(int64_t target);

}  // namespace maskfuse::cpu
