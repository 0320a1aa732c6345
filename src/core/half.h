// float16 by its bits, since GCC before 12 and Clang before 15 have no _Float16 on x86.
#pragma once

#include <bit>
#include <cstdint>

#include "maskfuse/view.h"

namespace maskfuse {

/// What turns a float16's exponent into a float32's, in a float32's exponent field.
inline constexpr uint32_t kHalfRebias = uint32_t{127 - 15} << 23;

inline float to_float(Float16 half) {
  const uint32_t size = half.bits & 0x7FFFU;
  uint32_t bits = (size << 13) + kHalfRebias;
  if (size >= 0x7C00) bits += kHalfRebias;  // Infinity or NaN.
  if (size < 0x0400) bits = std::bit_cast<uint32_t>(static_cast<float>(size) * 0x1p-24F);
  return std::bit_cast<float>(bits | (half.bits & 0x8000U) << 16);
}

/// Rounds to nearest, ties to even.
inline Float16 to_float16(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) & 0x80000000U;
  const uint32_t size = std::bit_cast<uint32_t>(value) ^ sign;
  const auto magnitude = std::bit_cast<float>(size);
  uint32_t bits = (size - kHalfRebias + 0xFFF + (size >> 13 & 1)) >> 13;
  // Floats just above 0.5 are spaced as subnormal float16 values are, so the sum rounds for us.
  if (magnitude < 0x1p-14F) bits = std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7FF;
  if (magnitude >= 0x1p16F) bits = 0x7C00;
  if (size > 0x7F800000) bits = 0x7E00;
  return {static_cast<uint16_t>(bits | sign >> 16)};
}

}  // namespace maskfuse
