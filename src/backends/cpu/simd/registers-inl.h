// A tile of sums that stays in registers.
#if defined(MASKFUSE_CPU_SIMD_REGISTERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_REGISTERS_INL_H_
#undef MASKFUSE_CPU_SIMD_REGISTERS_INL_H_
#else
#define MASKFUSE_CPU_SIMD_REGISTERS_INL_H_
#endif

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

/// The widest tile, in vectors.
constexpr int kPanelVectors = kHas32Registers ? 4 : 3;

template <int kRows, int kVectors>
using RegisterTile = std::array<std::array<Vector, kVectors>, kRows>;

template <int kRows, int kVectors>
HWY_INLINE RegisterTile<kRows, kVectors> zero_tile() {
  RegisterTile<kRows, kVectors> tile;
  unrolled<kRows * kVectors>([&](int i)
                                 HWY_ATTR { tile[i / kVectors][i % kVectors] = hn::Zero(kReals); });
  return tile;
}

/// Adds `from` to the tile, each column times its factor if there are any.
template <int kRows, int kVectors, class RowAddresses>
HWY_INLINE void add_tile(const RowAddresses from, const Real* factors,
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

HWY_FLATTEN inline double spin(int64_t steps) {
  constexpr int kChains = kHas32Registers ? 24 : 12;
  std::array<Vector, kChains> chains;
  unrolled<kChains>([&](int i) HWY_ATTR { chains[i] = splat(static_cast<Real>(i + steps)); });
  const Vector factor = splat(1 / static_cast<Real>(steps + 1));
  for (int64_t step = 0; step < steps; ++step) {
    unrolled<kChains>([&](int i) HWY_ATTR { chains[i] = hn::MulAdd(chains[i], factor, factor); });
  }
  Real result = 0;
  unrolled<kChains>([&](int i) HWY_ATTR { result += sum_of(chains[i]); });
  return result > 0 ? 2.0 * kWidth * kChains * static_cast<double>(steps) : 0.0;  // Keeps the loop.
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
