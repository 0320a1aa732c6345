// exp and tanh, each good to about one unit in the last place.
#if defined(MASKFUSE_CPU_SIMD_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_MATH_INL_H_
#undef MASKFUSE_CPU_SIMD_MATH_INL_H_
#else
#define MASKFUSE_CPU_SIMD_MATH_INL_H_
#endif

#include <numbers>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {

constexpr float kLog2E = std::numbers::log2e_v<float>;

// Smaller weights count as 0. They are far below rounding, and their products would be subnormal,
// which many processors handle a hundred times slower.
constexpr float kLeastExponent = -100.0F;

/// x · factor as n + fraction, with n whole and the fraction within ±1/2.
struct SplitExponent {
  Vector two_to_n;
  Vector fraction;
  LaneMask negligible;
};

HWY_INLINE SplitExponent split_exponent(Vector x, Vector factor) {
  // Adding this rounds to a whole number, and leaves the biased exponent in the low bits.
  const Vector shifter = splat(0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(x, factor, shifter);
  const Vector n = hn::Sub(shifted, shifter);
  return {hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kU32, shifted))),
          hn::MulSub(x, factor, n), hn::Lt(n, splat(kLeastExponent))};
}

/// Several vectors that go through each step together. One alone would wait on its own results.
template <size_t kCount>
using Batch = std::array<Vector, kCount>;

template <size_t kCount, size_t kTerms>
HWY_INLINE Batch<kCount> polynomial(const std::array<SplitExponent, kCount>& at,
                                    const std::array<float, kTerms>& highest_first) {
  Batch<kCount> sums;
  unrolled<kCount>([&](int i) HWY_ATTR { sums[i] = splat(highest_first[0]); });
  unrolled<kTerms - 1>([&](int term) HWY_ATTR {
    unrolled<kCount>([&](int i) HWY_ATTR {
      sums[i] = hn::MulAdd(sums[i], at[i].fraction, splat(highest_first[term + 1]));
    });
  });
  return sums;
}

/// 2^(x · factor), for products up to about 0. Exactly 1 at 0 and 0 at −inf; NaN stays NaN.
template <size_t kCount>
HWY_INLINE Batch<kCount> exp2_of_product(const Batch<kCount>& x, Vector factor) {
  // A minimax fit of 2^f, with a relative error of 9.2e-8.
  constexpr std::array kFit = {0.00132647273F, 0.00967151299F, 0.0555073358F,
                               0.240222424F,   0.693147004F,   1.0F};
  std::array<SplitExponent, kCount> split;
  unrolled<kCount>([&](int i) HWY_ATTR { split[i] = split_exponent(x[i], factor); });
  Batch<kCount> powers = polynomial(split, kFit);
  unrolled<kCount>([&](int i) HWY_ATTR {
    powers[i] = hn::IfThenZeroElse(split[i].negligible, hn::Mul(powers[i], split[i].two_to_n));
  });
  return powers;
}

HWY_INLINE Vector exp2_of_product(Vector x, Vector factor) {
  return exp2_of_product(Batch<1>{x}, factor)[0];
}

/// Calls body(a size as a constant, first index) for batches that cover 0 … count − 1.
template <class Body>
HWY_INLINE void in_batches(int count, const Body& body) {
  constexpr int kBatch = kHas32Registers ? 4 : 2;
  int first = 0;
  for (; first + kBatch <= count; first += kBatch)
    body(std::integral_constant<int, kBatch>(), first);
  for (; first < count; ++first) body(std::integral_constant<int, 1>(), first);
}

/// By way of e^(−2|x|) − 1, which keeps its relative accuracy near 0.
HWY_INLINE Vector tanh(Vector x) {
  // A minimax fit of (2^f − 1) / f, with a relative error of 1.1e-8.
  constexpr std::array kFit = {0.000154035122F, 0.00133907353F, 0.00961823761F,
                               0.0555035733F,   0.240226492F,   0.693147182F};
  const SplitExponent split = split_exponent(hn::Abs(x), splat(-2 * kLog2E));
  const Vector excess = hn::Mul(polynomial(std::array{split}, kFit)[0], split.fraction);
  const Vector less_one = hn::MulAdd(excess, split.two_to_n, hn::Sub(split.two_to_n, splat(1)));
  const Vector size = hn::Div(less_one, hn::Add(less_one, splat(2)));
  return hn::CopySign(hn::IfThenElse(split.negligible, splat(1), size), x);
}

}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
