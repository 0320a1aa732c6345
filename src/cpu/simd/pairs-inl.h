// AVX512-BF16, which multiplies two pairs of bfloat16 in each lane. Highway has it only from 1.1,
// and as a target of its own, so its two instructions are spelled out here.
#if defined(MASKFUSE_CPU_SIMD_PAIRS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_PAIRS_INL_H_
#undef MASKFUSE_CPU_SIMD_PAIRS_INL_H_
#else
#define MASKFUSE_CPU_SIMD_PAIRS_INL_H_
#endif

#include "cpu/simd/convert-inl.h"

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
HWY_INLINE Vector zip_pairs(Vector low, Vector high) {
  const auto lane = hn::Iota(kU32, 0);
  const auto sources = hn::Or(lane, hn::ShiftLeft<16>(hn::Add(lane, hn::Set(kU32, kWidth))));
  return {_mm512_castsi512_ps(_mm512_permutexvar_epi16(sources.raw, round_both(low, high)))};
}

template <class T>
void pair_channels_of(const ConstRows from, const Matrix to) {
  for (int r = 0; r < from.count; ++r) {
    const T* row = static_cast<const T*>(from.data) + r * from.stride;
    const auto part = [&](int c) HWY_ATTR {
      if (c >= from.channels) return hn::Zero(kF32);
      return load_some(row + c * from.channel_stride, from.channel_stride, from.channels - c);
    };
    for (int c = 0; c < from.channels; c += 2 * kWidth) {
      _mm512_storeu_si512(to[r] + c / 2, round_both(part(c), part(c + kWidth)));
    }
  }
}

template <class T>
void pair_rows_of(const ConstRows from, const Matrix to) {
  for (int r = 0; r < from.count; r += 2) {
    const T* row = static_cast<const T*>(from.data) + r * from.stride;
    for (int c = 0; c < from.channels; c += kWidth) {
      const auto part = [&](const T* start) HWY_ATTR {
        return load_some(start + c * from.channel_stride, from.channel_stride, from.channels - c);
      };
      const Vector high = r + 1 < from.count ? part(row + from.stride) : hn::Zero(kF32);
      store(zip_pairs(part(row), high), to[r / 2] + c);
    }
  }
}

HWY_FLATTEN inline void pair_channels(const ConstRows& from, Matrix to) {
  if (from.dtype == DType::kFloat32) return pair_channels_of<float>(from, to);
  pair_channels_of<BFloat16>(from, to);
}

HWY_FLATTEN inline void pair_rows(const ConstRows& from, Matrix to) {
  if (from.dtype == DType::kFloat32) return pair_rows_of<float>(from, to);
  pair_rows_of<BFloat16>(from, to);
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
