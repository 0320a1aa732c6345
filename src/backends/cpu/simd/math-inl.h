// exp and tanh, each good to about one unit in the last place.
#if defined(MASKFUSE_CPU_SIMD_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_MATH_INL_H_
#undef MASKFUSE_CPU_SIMD_MATH_INL_H_
#else
#define MASKFUSE_CPU_SIMD_MATH_INL_H_
#endif

#include <numbers>
#include <utility>

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

constexpr Real kLog2E = std::numbers::log2e_v<Real>;

// Weights of 2 to this power or less count as 0. They are far below rounding, and their products
// would be subnormal, which many processors handle a hundred times slower.
constexpr Real kLeastExponent = kIsDouble ? -901 : -101;

/// Powers are made this much too small, which takes the least of them to exactly 0.
constexpr Real kPowerUnit = kIsDouble ? 0x1p122 : 0x1p26;

constexpr int kFractionBits = std::numeric_limits<Real>::digits - 1;

template <class ForFloat, class ForDouble>
constexpr auto by_precision(ForFloat for_float, ForDouble for_double) {
  return std::get<kIsDouble ? 1 : 0>(std::pair(for_float, for_double));
}

// Fits for f within ±1/2, from the highest power down, with their errors. This is (2^f − 1) / f.
constexpr auto kExcessFit =
    by_precision(std::array{0.000154035122F, 0.00133907353F, 0.00961823761F, 0.0555035733F,
                            0.240226492F, 0.693147182F},  // 1.1e-8
                 std::array{4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07,
                            1.321544258792169e-06, 1.525273382983612e-05, 0.0001540353044173605,
                            0.0013333558146416936, 0.009618129107606888, 0.0555041086648216,
                            0.24022650695910097, 0.6931471805599453});  // 1.3e-17

// Softmax in floats saves a term, and 2^f is then within 9.2e-8.
constexpr auto kPowerFit = by_precision(
    std::array{0.00132647273F, 0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F},
    kExcessFit);

/// A positive factor for exponents, and the least number that is worth multiplying by it.
struct Factor {
  HWY_INLINE explicit Factor(Real factor)
      : value(splat(factor)), least(splat(kLeastExponent / factor)) {}

  Vector value;
  Vector least;
};

/// NaN stays NaN.
HWY_INLINE Vector at_least(Vector least, Vector x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Max(least, x);  // These give their second operand if it is NaN.
#else
  return hn::IfThenElse(hn::Lt(x, least), least, x);
#endif
}

/// x · factor as n + fraction, with n whole and the fraction within ±1/2.
struct SplitExponent {
  Vector power;  ///< 2^n / kPowerUnit
  Vector fraction;
};

HWY_INLINE SplitExponent split_exponent(Vector x, const Factor& factor) {
  // Adding this rounds to a whole number, and leaves the power's exponent in the low bits.
  const Vector shifter = splat(static_cast<Real>(Bits{3} << (kFractionBits - 1)) - kLeastExponent);
  x = at_least(factor.least, x);
  const Vector shifted = hn::MulAdd(x, factor.value, shifter);
  return {hn::BitCast(kReals, hn::ShiftLeft<kFractionBits>(hn::BitCast(kBits, shifted))),
          hn::MulSub(x, factor.value, hn::Sub(shifted, shifter))};
}

/// Several vectors that go through each step together. One alone would wait on its own results.
template <size_t kCount>
using Batch = std::array<Vector, kCount>;

/// Times kPowerUnit.
template <size_t kCount, size_t kTerms>
HWY_INLINE Batch<kCount> polynomial(const std::array<SplitExponent, kCount>& at,
                                    const std::array<Real, kTerms>& highest_first) {
  Batch<kCount> sums;
  unrolled<kCount>([&](int i) HWY_ATTR { sums[i] = splat(highest_first[0] * kPowerUnit); });
  unrolled<kTerms - 1>([&](int term) HWY_ATTR {
    unrolled<kCount>([&](int i) HWY_ATTR {
      sums[i] = hn::MulAdd(sums[i], at[i].fraction, splat(highest_first[term + 1] * kPowerUnit));
    });
  });
  return sums;
}

/// 2^(x · factor), for products up to about 0. Exactly 1 at 0 and 0 at −inf; NaN stays NaN.
template <size_t kCount>
HWY_INLINE Batch<kCount> exp2_of_product(const Batch<kCount>& x, const Factor& factor) {
  std::array<SplitExponent, kCount> split;
  unrolled<kCount>([&](int i) HWY_ATTR { split[i] = split_exponent(x[i], factor); });
  Batch<kCount> powers = polynomial(split, kPowerFit);
  unrolled<kCount>([&](int i) HWY_ATTR {
    powers[i] =
        hn::Mul(hn::MulAdd(powers[i], split[i].fraction, splat(kPowerUnit)), split[i].power);
  });
  return powers;
}

HWY_INLINE Vector exp2_of_product(Vector x, const Factor& factor) {
  return exp2_of_product(Batch<1>{x}, factor)[0];
}

/// Calls body(a size as a constant, first index) for batches that cover 0 … count − 1.
template <class Body>
HWY_INLINE void in_batches(int count, const Body& body) {
  constexpr int kBatch = kHas32Registers ? 8 : 4;
  int first = 0;
  for (; first + kBatch <= count; first += kBatch)
    body(std::integral_constant<int, kBatch>(), first);
  for (; first < count; ++first) body(std::integral_constant<int, 1>(), first);
}

/// By way of e^(−2|x|) − 1, which keeps its relative accuracy near 0.
HWY_INLINE Vector tanh(Vector x) {
  const SplitExponent split = split_exponent(hn::Neg(hn::Abs(x)), Factor(2 * kLog2E));
  const Vector excess = hn::Mul(polynomial(std::array{split}, kExcessFit)[0], split.fraction);
  const Vector less_one =
      hn::MulAdd(excess, split.power, hn::MulSub(split.power, splat(kPowerUnit), splat(1)));
  return hn::CopySign(hn::Div(less_one, hn::Add(less_one, splat(2))), x);
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
