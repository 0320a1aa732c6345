// The product of the engines that multiply in vector registers.
//
// MASKFUSE_ENGINE_ATTR marks what is compiled for an engine's own instructions. A unit defines it
// if those go beyond its SIMD target's.
#if defined(MASKFUSE_CPU_ENGINES_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_ENGINES_PRODUCT_INL_H_
#undef MASKFUSE_CPU_ENGINES_PRODUCT_INL_H_
#else
#define MASKFUSE_CPU_ENGINES_PRODUCT_INL_H_
#endif

#include "backends/cpu/simd/registers-inl.h"

#ifndef MASKFUSE_ENGINE_ATTR
#define MASKFUSE_ENGINE_ATTR HWY_ATTR
#endif

namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

using Left = cpu::Left<Real>;
using Product = cpu::Product<Real>;

/// A register tile has sums for rows × vectors, at least 8 of them to hide the adder's latency, and
/// leaves registers for a row of B and a word of A.
constexpr int tile_rows(int vectors) {
  if (kHas32Registers) return vectors == 4 ? 4 : 8;
  return vectors == 1 ? 8 : 12 / vectors;
}

/// Brings a tile of A · B to its place in C.
template <int kRows, int kVectors>
HWY_ATTR HWY_INLINE void finish_tile(const Product& product, int row, int column,
                                     RegisterTile<kRows, kVectors>& sums) {
  std::array<Real*, kRows> c;
  unrolled<kRows>([&](int r) {
    c[r] = product.c[product.c_list == nullptr ? row + r : product.c_list[row + r]] + column;
  });
  if (product.add) {
    add_tile<kRows, kVectors>(c, product.rescale == nullptr ? nullptr : product.rescale + column,
                              sums);
  }
  store_tile<kRows, kVectors>(sums, c);
  if (product.peaks == nullptr) return;
  unrolled<kVectors>([&](int v) HWY_ATTR {
    Real* const to = product.peaks + column + v * kWidth;
    Vector peak = load(to);
    unrolled<kRows>([&](int r) HWY_ATTR { peak = hn::Max(sums[r][v], peak); });
    store(peak, to);
  });
}

/// What the list of a product's A picks, if it has one: its rows, or else its columns.
enum class Listed : uint8_t { kNone, kRows, kSteps };

/// `Instructions::add_product(a, b, sum)` multiplies words.
template <class Instructions, Listed kListed, int kRows, int kVectors>
MASKFUSE_ENGINE_ATTR HWY_INLINE void multiply_tile(const Product& product, int row, int column,
                                                   Prefetcher& prefetcher) {
  const Left& left = product.a;
  const bool transposed = kListed == Listed::kNone ? left.transposed : kListed == Listed::kSteps;
  const int64_t a_row = transposed ? 1 : left.words.stride;
  const int64_t a_step = transposed ? left.words.stride : 1;
  const int64_t* list = left.list;
  std::array<int64_t, kRows> a_rows;
  unrolled<kRows>([&](int r) {
    a_rows[r] = (kListed == Listed::kRows ? list[row + r] - list[row] : r) * a_row;
  });
  const Real* const a_start =
      left.words.data + (kListed == Listed::kRows ? list[row] : row) * a_row;
  const Real* a = a_start;
  const Real* b = product.b.data + column;
  auto sums = zero_tile<kRows, kVectors>();

  const auto step = [&]() MASKFUSE_ENGINE_ATTR {
    if constexpr (kListed == Listed::kSteps) a = a_start + *list++ * a_step;
    std::array<Vector, kVectors> b_row;
    unrolled<kVectors>([&](int v) HWY_ATTR { b_row[v] = load(b + v * kWidth); });
    unrolled<kRows>([&](int r) MASKFUSE_ENGINE_ATTR {
      const Vector word = splat(a[a_rows[r]]);
      unrolled<kVectors>([&](int v) MASKFUSE_ENGINE_ATTR {
        sums[r][v] = Instructions::add_product(word, b_row[v], sums[r][v]);
      });
    });
    if constexpr (kListed != Listed::kSteps) a += a_step;
    b += product.b.stride;
  };

  // The steps of a narrow tile are quicker than memory, and would wait on a line for each.
  constexpr int kStepsPerLine = kVectors == 1 ? 2 : 1;
  int steps = product.depth;
  if (Sweep* ahead = prefetcher.take(steps / kStepsPerLine)) {
    Sweep sweep = *ahead;
    for (; steps >= kStepsPerLine; steps -= kStepsPerLine) {
      sweep.step();
      unrolled<kStepsPerLine>([&](int) MASKFUSE_ENGINE_ATTR { step(); });
    }
    *ahead = sweep;
  }
  for (; steps > 0; --steps) step();
  finish_tile<kRows, kVectors>(product, row, column, sums);
}

/// All rows from `row` on, in tiles of kRows and then of smaller powers of two.
template <class Instructions, Listed kListed, int kRows, int kVectors>
MASKFUSE_ENGINE_ATTR HWY_FLATTEN HWY_NOINLINE void multiply_panel(const Product& given, int row,
                                                                  int column,
                                                                  Prefetcher& prefetcher) {
  const Product product = given;  // A copy, which the stores to C cannot alias.
  for (; row + kRows <= product.rows; row += kRows)
    multiply_tile<Instructions, kListed, kRows, kVectors>(product, row, column, prefetcher);
  if constexpr (kRows > 1) {
    constexpr int kFewer = std::bit_floor(unsigned{kRows - 1});
    if (row < product.rows)
      multiply_panel<Instructions, kListed, kFewer, kVectors>(given, row, column, prefetcher);
  }
}

template <class Instructions, Listed kListed = Listed::kNone>
HWY_ATTR void multiply_in_registers(const Product& product, Prefetcher& prefetcher) {
  for_each_panel(ceil_div(product.columns, kWidth), [&](auto vectors, int column) HWY_ATTR {
    multiply_panel<Instructions, kListed, tile_rows(vectors), vectors>(product, 0, column,
                                                                       prefetcher);
  });
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE

#endif
