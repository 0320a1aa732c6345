// The one matrix product behind every step of forward and backward.
#if defined(MASKFUSE_CPU_SIMD_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_PRODUCT_INL_H_
#undef MASKFUSE_CPU_SIMD_PRODUCT_INL_H_
#else
#define MASKFUSE_CPU_SIMD_PRODUCT_INL_H_
#endif

#include "backends/cpu/simd/pairs-inl.h"
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {

struct FloatArithmetic {
  static constexpr int kMarkBits = 32;  ///< The size of a number in a word.

  static HWY_INLINE Vector add_product(Vector a, Vector b, Vector sum) {
    return hn::MulAdd(a, b, sum);
  }
};

// A register tile has sums for kRows × kVectors, at least 8 of them to hide the adder's latency,
// and leaves registers for a row of B and a word of A.
constexpr int kPanelVectors = kHas32Registers ? 4 : 3;

constexpr int tile_rows(int vectors) {
  if (kHas32Registers) return vectors == 4 ? 4 : 8;
  return vectors == 1 ? 8 : 12 / vectors;
}

/// `operand`, with zeros wherever `weights` has the mark of a hidden pair.
template <class Arithmetic>
HWY_INLINE Vector unless_marked(Vector weights, Vector operand) {
  using Number = hwy::UnsignedFromSize<Arithmetic::kMarkBits / 8>;
  constexpr hn::Repartition<Number, Floats> kNumbers;
  const auto marked =
      hn::Eq(hn::BitCast(kNumbers, weights), hn::Set(kNumbers, hwy::SignMask<Number>()));
  return hn::BitCast(kF32, hn::IfThenZeroElse(marked, hn::BitCast(kNumbers, operand)));
}

template <int kRows, int kVectors>
using RegisterTile = std::array<std::array<Vector, kVectors>, kRows>;

template <int kRows, int kVectors>
HWY_INLINE RegisterTile<kRows, kVectors> zero_tile() {
  RegisterTile<kRows, kVectors> tile;
  unrolled<kRows * kVectors>([&](int i)
                                 HWY_ATTR { tile[i / kVectors][i % kVectors] = hn::Zero(kF32); });
  return tile;
}

/// Adds `from` to the tile, each column times its factor if there are any.
template <int kRows, int kVectors, class RowAddresses>
HWY_INLINE void add_tile(const RowAddresses from, const float* factors,
                         RegisterTile<kRows, kVectors>& tile) {
  unrolled<kVectors>([&](int v) HWY_ATTR {
    const Vector factor = factors == nullptr ? splat(1) : load(factors + v * kWidth);
    unrolled<kRows>([&](int r) HWY_ATTR {
      tile[r][v] = hn::MulAdd(load(from[r] + v * kWidth), factor, tile[r][v]);
    });
  });
}

template <int kRows, int kVectors, class RowAddresses>
HWY_INLINE void store_tile(const RegisterTile<kRows, kVectors>& tile, const RowAddresses to) {
  unrolled<kRows * kVectors>([&](int i) HWY_ATTR {
    store(tile[i / kVectors][i % kVectors], to[i / kVectors] + i % kVectors * kWidth);
  });
}

/// What a product's `a_list` picks, if it has one: the rows of A, or else its columns.
enum class Listed : uint8_t { kNone, kRows, kSteps };

/// Sums start from zero and join C at the end, so a long row is summed in blocks, with less error.
template <class Arithmetic, Guard kGuard, Listed kListed, int kRows, int kVectors>
HWY_INLINE void multiply_tile(const Product& product, int row, int column, Prefetcher& prefetcher) {
  const bool transposed =
      kListed == Listed::kNone ? product.a_transposed : kListed == Listed::kSteps;
  const int64_t a_row = transposed ? 1 : product.a.stride;
  const int64_t a_step = transposed ? product.a.stride : 1;
  const int64_t* list = product.a_list;
  std::array<int64_t, kRows> a_rows;
  unrolled<kRows>([&](int r) {
    a_rows[r] = (kListed == Listed::kRows ? list[row + r] - list[row] : r) * a_row;
  });
  const float* const a_start =
      product.a.data + (kListed == Listed::kRows ? list[row] : row) * a_row;
  const float* a = a_start;
  const float* b = product.b.data + column;
  auto sums = zero_tile<kRows, kVectors>();

  const auto step = [&]() HWY_ATTR {
    if constexpr (kListed == Listed::kSteps) a = a_start + *list++ * a_step;
    std::array<Vector, kVectors> b_row;
    unrolled<kVectors>([&](int v) HWY_ATTR { b_row[v] = load(b + v * kWidth); });
    unrolled<kRows>([&](int r) HWY_ATTR {
      const Vector word = splat(a[a_rows[r]]);
      unrolled<kVectors>([&](int v) HWY_ATTR {
        const Vector left =
            kGuard == Guard::kMarksInB ? unless_marked<Arithmetic>(b_row[v], word) : word;
        const Vector right =
            kGuard == Guard::kMarksInA ? unless_marked<Arithmetic>(word, b_row[v]) : b_row[v];
        sums[r][v] = Arithmetic::add_product(left, right, sums[r][v]);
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
      unrolled<kStepsPerLine>([&](int) HWY_ATTR { step(); });
    }
    *ahead = sweep;
  }
  for (; steps > 0; --steps) step();

  std::array<float*, kRows> c;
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
    float* const to = product.peaks + column + v * kWidth;
    Vector peak = load(to);
    unrolled<kRows>([&](int r) HWY_ATTR { peak = hn::Max(sums[r][v], peak); });
    store(peak, to);
  });
}

/// All rows from `row` on, in tiles of kRows and then of smaller powers of two.
template <class Arithmetic, Guard kGuard, Listed kListed, int kRows, int kVectors>
HWY_FLATTEN HWY_NOINLINE void multiply_panel(const Product& given, int row, int column,
                                             Prefetcher& prefetcher) {
  const Product product = given;  // A copy, which the stores to C cannot alias.
  for (; row + kRows <= product.rows; row += kRows) {
    multiply_tile<Arithmetic, kGuard, kListed, kRows, kVectors>(product, row, column, prefetcher);
  }
  if constexpr (kRows > 1) {
    constexpr int kFewer = std::bit_floor(unsigned{kRows - 1});
    if (row < product.rows)
      multiply_panel<Arithmetic, kGuard, kListed, kFewer, kVectors>(given, row, column, prefetcher);
  }
}

/// Splits `vectors` into panels of nearly equal width, since a narrow one wastes loads, and calls
/// panel(width as a constant, first column) for each.
template <class Panel>
HWY_INLINE void for_each_panel(int vectors, const Panel& panel) {
  for (int done = 0, panels = ceil_div(vectors, kPanelVectors); panels > 0; --panels) {
    const int width = ceil_div(vectors - done, panels);
    if (width == 1) panel(std::integral_constant<int, 1>(), done * kWidth);
    if (width == 2) panel(std::integral_constant<int, 2>(), done * kWidth);
    if (width == 3) panel(std::integral_constant<int, 3>(), done * kWidth);
    if (width == 4) panel(std::integral_constant<int, kPanelVectors>(), done * kWidth);
    done += width;
  }
}

template <class Arithmetic, Listed kListed>
void multiply_unguarded(const Product& product, Prefetcher& prefetcher) {
  for_each_panel(ceil_div(product.columns, kWidth), [&](auto vectors, int column) HWY_ATTR {
    multiply_panel<Arithmetic, Guard::kNone, kListed, tile_rows(vectors), vectors>(
        product, 0, column, prefetcher);
  });
}

template <class Arithmetic>
void multiply_with(const Product& product, Prefetcher& prefetcher) {
  if (product.guard == Guard::kNone)
    return multiply_unguarded<Arithmetic, Listed::kNone>(product, prefetcher);
  const auto panel = product.guard == Guard::kMarksInA
                         ? multiply_panel<Arithmetic, Guard::kMarksInA, Listed::kNone, 4, 1>
                         : multiply_panel<Arithmetic, Guard::kMarksInB, Listed::kNone, 4, 1>;
  for (int column = 0; column < product.columns; column += kWidth)
    panel(product, 0, column, prefetcher);
}

inline void multiply(const Product& product, Prefetcher& prefetcher) {
#if HWY_TARGET == HWY_AVX3
  if (product.paired) return multiply_with<PairArithmetic>(product, prefetcher);
#endif
  if (product.a_list == nullptr) return multiply_with<FloatArithmetic>(product, prefetcher);
  if (product.a_transposed)
    return multiply_unguarded<FloatArithmetic, Listed::kSteps>(product, prefetcher);
  multiply_unguarded<FloatArithmetic, Listed::kRows>(product, prefetcher);
}

HWY_FLATTEN inline double spin(int64_t steps) {
  constexpr int kChains = kHas32Registers ? 24 : 12;
  std::array<Vector, kChains> chains;
  unrolled<kChains>([&](int i) HWY_ATTR { chains[i] = splat(static_cast<float>(i + steps)); });
  const Vector factor = splat(1.0F / static_cast<float>(steps + 1));
  for (int64_t step = 0; step < steps; ++step) {
    unrolled<kChains>([&](int i) HWY_ATTR { chains[i] = hn::MulAdd(chains[i], factor, factor); });
  }
  float result = 0;
  unrolled<kChains>([&](int i) HWY_ATTR { result += sum_of(chains[i]); });
  return result > 0 ? 2.0 * kWidth * kChains * static_cast<double>(steps) : 0.0;  // Keeps the loop.
}

}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
