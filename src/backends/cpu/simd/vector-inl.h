// Vectors of `Real`, and how each dtype is loaded into one and stored from one. Each unit that
// includes this has said what `Real` is, and keeps its own copy of all that it includes.
#if defined(MASKFUSE_CPU_SIMD_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_VECTOR_INL_H_
#undef MASKFUSE_CPU_SIMD_VECTOR_INL_H_
#else
#define MASKFUSE_CPU_SIMD_VECTOR_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <bit>

#include "backends/cpu/kernels.h"
#include "core/half.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Matrix = cpu::Matrix<Real>;
using ConstMatrix = cpu::ConstMatrix<Real>;
using Bits = hwy::MakeUnsigned<Real>;
constexpr bool kIsDouble = std::is_same_v<Real, double>;

using Reals = hn::ScalableTag<Real>;
using Vector = hn::Vec<Reals>;
using LaneMask = hn::Mask<Reals>;
constexpr Reals kReals;
constexpr hn::RebindToUnsigned<Reals> kBits;

constexpr int kWidth = static_cast<int>(hn::MaxLanes(kReals));
static_assert(kWidestVector % kWidth == 0);

constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

HWY_INLINE Vector splat(Real value) { return hn::Set(kReals, value); }

/// The lanes whose bit is set among the lowest of `bits`.
HWY_INLINE LaneMask lane_mask(Word bits) {
  return hn::LoadMaskBits(kReals, reinterpret_cast<const uint8_t*>(&bits));
}

HWY_INLINE Real sum_of(Vector vector) { return hn::GetLane(hn::SumOfLanes(kReals, vector)); }

HWY_INLINE Vector load(const Real* from) { return hn::LoadU(kReals, from); }
HWY_INLINE void store(Vector vector, Real* to) { hn::StoreU(vector, kReals, to); }

// The 16-bit types go only with floats.
using Floats = hn::ScalableTag<float>;
constexpr Floats kF32;
constexpr hn::RebindToUnsigned<Floats> kU32;
constexpr hn::Rebind<uint16_t, Floats> kU16;

HWY_INLINE hn::Vec<Floats> load(const BFloat16* from) {
  const auto bits = hn::PromoteTo(kU32, hn::LoadU(kU16, &from->bits));
  return hn::BitCast(kF32, hn::ShiftLeft<16>(bits));
}

/// Rounds to nearest, ties to even. Highway's own conversion truncates in some versions.
HWY_INLINE void store(hn::Vec<Floats> vector, BFloat16* to) {
  const auto bits = hn::BitCast(kU32, vector);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kU32, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(kU32, 0x7FFF)));
  const auto kept =
      hn::IfThenElse(hn::RebindMask(kU32, hn::IsNaN(vector)), hn::Set(kU32, 0x7FC0), rounded);
  hn::StoreU(hn::TruncateTo(kU16, kept), kU16, &to->bits);
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_ARCH_ARM_A64

constexpr hn::Rebind<hwy::float16_t, Floats> kF16;

HWY_INLINE hn::Vec<Floats> load(const Float16* from) {
  return hn::PromoteTo(kF32, hn::LoadU(kF16, reinterpret_cast<const hwy::float16_t*>(from)));
}

HWY_INLINE void store(hn::Vec<Floats> vector, Float16* to) {
  hn::StoreU(hn::DemoteTo(kF16, vector), kF16, reinterpret_cast<hwy::float16_t*>(to));
}

#else  // Without an instruction for it, Highway's conversion loses NaN and infinity.

HWY_INLINE hn::Vec<Floats> load(const Float16* from) {
  std::array<float, hn::MaxLanes(kF32)> values;
  for (size_t i = 0; i < values.size(); ++i) values[i] = to_float(from[i]);
  return hn::LoadU(kF32, values.data());
}

HWY_INLINE void store(hn::Vec<Floats> vector, Float16* to) {
  std::array<float, hn::MaxLanes(kF32)> values;
  hn::StoreU(vector, kF32, values.data());
  for (size_t i = 0; i < values.size(); ++i) to[i] = to_float16(values[i]);
}

#endif

/// Calls body(T()) with the element type of a dtype that is summed in Reals.
template <class Body>
HWY_INLINE void with_element_type(DType dtype, const Body& body) {
  if constexpr (!kIsDouble) {
    if (dtype == DType::kBFloat16) return body(BFloat16());
    if (dtype == DType::kFloat16) return body(Float16());
  }
  body(Real());
}

/// Calls body(0), body(1), … with constants, so that arrays which they index stay in registers.
template <int kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
#pragma GCC unroll 32
  for (int i = 0; i < kCount; ++i) body(i);
}

/// The even and the odd lanes of two vectors laid end to end.
HWY_INLINE void unzip(Vector first, Vector second, Vector& even, Vector& odd) {
#if HWY_TARGET == HWY_SCALAR
  even = first;
  odd = second;
#else
  even = hn::ConcatEven(kReals, second, first);
  odd = hn::ConcatOdd(kReals, second, first);
#endif
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
