// A matrix engine does the products of forward and backward. It decides how their operands are
// packed and what shape a tile has, and knows nothing of masks, options or softmax.
#pragma once

#include "backends/cpu/matrix.h"
#include "backends/cpu/prefetcher.h"
#include "backends/cpu/tiles/tiles.h"

namespace maskfuse::cpu {

/// The axis of some rows that a product sums over.
enum class Over : uint8_t { kChannels, kRows };

/// The A of a product, as its engine packed it.
template <class Real>
struct Left {
  ConstMatrix<Real> words;
  const int64_t* list = nullptr;  ///< If set, the rows of `words` to use.
  bool transposed = false;

  /// For one that was packed over channels.
  Left from_word(int word) const { return {words.from(0, word), list}; }
};

/// C = A · B, or C += A · B. B and C are read and written in whole vectors. The sums start from
/// zero and meet C at the end, so a product has the same bits if it is added to C later.
template <class Real>
struct Product {
  Left<Real> a;
  ConstMatrix<Real> b;  ///< A row for each word of the depth.
  Matrix<Real> c;
  const int64_t* c_list = nullptr;  ///< If set, the rows of `c` to use.
  int rows;
  int columns;
  int depth;  ///< In words.
  bool add = false;
  const Real* rescale = nullptr;  ///< If set, each column of C is multiplied by this first.
  Real* peaks = nullptr;          ///< If set, each is raised to the largest of its column of C.
};

/// Packing leaves rows where they lie if it can. Else it writes to `scratch`, which has room for a
/// tile of them as Reals, and may be where they lie unless they become an A over rows.
template <class Real>
struct Engine {
  int numbers_in_word;  ///< They are neighbours along the depth.
  Tiling tiling;
  int most_streamed_lanes;  ///< Up to here, the streaming kernels are faster.

  Left<Real> (*pack_left)(const ConstRows& rows, Over over, Matrix<Real> scratch);
  /// A B over rows.
  ConstMatrix<Real> (*pack_right)(const ConstRows& rows, Matrix<Real> scratch);
  /// A B over channels, whose columns are the rows.
  void (*pack_right_transposed)(const ConstRows& rows, Matrix<Real> scratch, Matrix<Real> to);
  void (*multiply)(const Product<Real>& product, Prefetcher& prefetcher);

  /// For an engine with state in the thread's registers. Others may use those between two blocks,
  /// so it starts anew for each.
  void (*start)() = [] {};
  void (*stop)() = [] {};

  /// The words that hold `count` numbers.
  int words(int64_t count) const {
    return static_cast<int>(numbers_in_word == 1 ? count : (count + 1) / 2);
  }
};

}  // namespace maskfuse::cpu
