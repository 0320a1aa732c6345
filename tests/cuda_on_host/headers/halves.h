// cuda_fp16.h and cuda_bf16.h.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "core/half.h"

struct __half {
  uint16_t bits;

  explicit operator float() const { return maskfuse::to_float(maskfuse::Float16{bits}); }
  static __half of(float value) { return {maskfuse::to_float16(value).bits}; }
};

struct __nv_bfloat16 {
  uint16_t bits;

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
  static __nv_bfloat16 of(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t nearest = (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
    return {static_cast<uint16_t>(std::isnan(value) ? 0x7FFF : nearest)};
  }
};

namespace stand_in {

template <class Half>
struct Halves {
  Half low, high;

  static Halves of(float low, float high) { return {Half::of(low), Half::of(high)}; }
};

}  // namespace stand_in

using __half2 = stand_in::Halves<__half>;
using __nv_bfloat162 = stand_in::Halves<__nv_bfloat16>;

inline float __half2float(__half value) { return static_cast<float>(value); }
inline float __bfloat162float(__nv_bfloat16 value) { return static_cast<float>(value); }
inline constexpr auto __float2half_rn = __half::of;
inline constexpr auto __float2bfloat16_rn = __nv_bfloat16::of;
inline constexpr auto __floats2half2_rn = __half2::of;
inline constexpr auto __floats2bfloat162_rn = __nv_bfloat162::of;

template <class Pair>
float __low2float(Pair pair) {
  return static_cast<float>(pair.low);
}
template <class Pair>
float __high2float(Pair pair) {
  return static_cast<float>(pair.high);
}
template <class Pair>
Pair __hfma2(Pair a, Pair b, Pair c) {
  return Pair::of(std::fma(__low2float(a), __low2float(b), __low2float(c)),
                  std::fma(__high2float(a), __high2float(b), __high2float(c)));
}
template <class Pair>
bool __hbeq2(Pair a, Pair b) {
  return __low2float(a) == __low2float(b) && __high2float(a) == __high2float(b);
}
