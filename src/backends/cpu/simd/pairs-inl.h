// AVX512-BF16, which multiplies two pairs of bfloat16 in each lane. Highway has it only from 1.1,
// and as a target of its own, so its two instructions are spelled out here.
#if defined(MASKFUSE_CPU_SIMD_PAIRS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_PAIRS_INL_H_
#undef MASKFUSE_CPU_SIMD_PAIRS_INL_H_
#else
#define MASKFUSE_CPU_SIMD_PAIRS_INL_H_
#endif

#include "backends/cpu/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3

/// sum + the dot product of the two pairs in each lane.
HWY_INLINE Vector add_pair_products(Vector a, Vector b, Vector sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}

/// Both vectors rounded to bfloat16, end to end.
HWY_INLINE __m512i round_both(Vector first, Vector second) {
  __m512i halves;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(first.raw), "v"(second.raw));
  return halves;
}

/// Words that each hold a lane of `low` and the same lane of `high`.
template <class Source>
HWY_INLINE Vector zip_pairs(Vector low, Vector high) {
  if constexpr (std::is_same_v<Source, const BFloat16>) {  // No rounding to do.
    return hn::Or(high, hn::BitCast(kF32, hn::ShiftRight<16>(hn::BitCast(kU32, low))));
  }
  const auto lane = hn::Iota(kU32, 0);
  const auto sources = hn::Or(lane, hn::ShiftLeft<16>(hn::Add(lane, hn::Set(kU32, kWidth))));
  return {_mm512_castsi512_ps(_mm512_permutexvar_epi16(sources.raw, round_both(low, high)))};
}

HWY_FLATTEN inline void pair_channels(const ConstRows& from, const Matrix to) {
  with_typed(from, [to](const auto rows) HWY_ATTR {
    for (int r = 0; r < rows.count; ++r) {
      for (int c = 0; c < rows.channels; c += 2 * kWidth) {
        const Vector second =
            c + kWidth < rows.channels ? rows[r].read(c + kWidth) : hn::Zero(kF32);
        _mm512_storeu_si512(to[r] + c / 2, round_both(rows[r].read(c), second));
      }
    }
  });
}

HWY_FLATTEN inline void pair_rows(const ConstRows& from, const Matrix to) {
  with_typed(from, [to]<class Typed>(const Typed rows) HWY_ATTR {
    for (int r = 0; r < rows.count; r += 2) {
      for (int c = 0; c < rows.channels; c += kWidth) {
        const Vector high = r + 1 < rows.count ? rows[r + 1].read(c) : hn::Zero(kF32);
        store(zip_pairs<typename Typed::Element>(rows[r].read(c), high), to[r / 2] + c);
      }
    }
  });
}

/// The arithmetic of a `paired` product. See FloatArithmetic.
struct PairArithmetic {
  static constexpr int kMarkBits = 16;

  static HWY_INLINE Vector add_product(Vector a, Vector b, Vector sum) {
    return add_pair_products(a, b, sum);
  }
};

#endif

}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
