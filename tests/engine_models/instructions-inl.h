// AVX512-BF16 and AMX in AVX2, as Intel's Software Developer's Manual defines them. All round to
// nearest, read subnormal numbers as zeros and flush subnormal results, whatever the thread's mode.
#pragma once

#include <cstring>
#include <optional>
#include <stdexcept>
#include <utility>

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector flushed(Vector x) {
  const LaneMask is_tiny = hn::Lt(hn::Abs(x), splat(std::numeric_limits<float>::min()));
  return hn::IfThenElse(is_tiny, hn::And(x, splat(-0.0F)), x);
}

HWY_INLINE Vector even_halves(Vector words) {
  return flushed(hn::BitCast(kF32, hn::ShiftLeft<16>(hn::BitCast(kU32, words))));
}

HWY_INLINE Vector odd_halves(Vector words) {
  return flushed(hn::And(words, hn::BitCast(kF32, hn::Set(kU32, 0xFFFF0000))));
}

inline uint16_t rounded(float number) {
  const auto bits = std::bit_cast<uint32_t>(number);
  if (std::isnan(number)) return bits >> 16 | 0x40;
  if (std::fpclassify(number) == FP_SUBNORMAL) return bits >> 16 & 0x8000;
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

/// With half as many lanes as the real one.
struct Avx512Bf16Model {
  /// VDPBF16PS: two fused multiply-adds, the odd pair first.
  static HWY_NOINLINE Vector add_product(Vector a, Vector b, Vector sum) {
    sum = flushed(hn::MulAdd(odd_halves(a), odd_halves(b), flushed(sum)));
    return flushed(hn::MulAdd(even_halves(a), even_halves(b), sum));
  }

  /// VCVTNE2PS2BF16, and for the second a VPERMW.
  static Vector round_both(Vector first, Vector second) { return round(first, second, 1, kWidth); }
  static Vector round_zipped(Vector low, Vector high) { return round(low, high, 2, 1); }

 private:
  static HWY_NOINLINE Vector round(Vector first, Vector second, int step, int offset) {
    std::array<float, 2 * kWidth> numbers;
    store(first, numbers.data());
    store(second, numbers.data() + kWidth);
    std::array<uint16_t, 2 * kWidth> halves;
    for (int lane = 0; lane < kWidth; ++lane) {
      halves[lane * step] = rounded(numbers[lane]);
      halves[lane * step + offset] = rounded(numbers[kWidth + lane]);
    }
    return load(std::bit_cast<std::array<float, kWidth>>(halves).data());
  }
};

/// A thread's tile registers. It throws where the processor would fault.
class AmxModel {
 public:
  /// LDTILECFG
  HWY_NOINLINE void configure(const void* config) {
    std::array<uint8_t, 64> bytes;
    std::memcpy(bytes.data(), config, bytes.size());
    require(bytes[0] == 1, "the palette is not 1");
    bytes[0] = 0;
    tiles_.emplace();
    for (size_t t = 0; t < tiles_->size(); ++t) {
      Register& tile = (*tiles_)[t];
      tile.row_bytes = std::exchange(bytes[16 + 2 * t], 0);
      tile.rows = std::exchange(bytes[48 + t], 0);
      require(tile.rows <= 16 && tile.row_bytes <= 64 && (tile.rows == 0) == (tile.row_bytes == 0),
              "a register's shape is out of range");
    }
    require(bytes == std::array<uint8_t, 64>(), "a reserved byte is set");
  }

  /// TILERELEASE, TILEZERO, TILELOADD and TILESTORED
  void release() { tiles_.reset(); }
  HWY_NOINLINE void zero(int number) { at(number).words = {}; }

  HWY_NOINLINE void read(int number, const void* from, int64_t stride) {
    zero(number);
    Register& tile = at(number);
    for (int r = 0; r < tile.rows; ++r)
      std::memcpy(tile.words[r].data(), static_cast<const char*>(from) + r * stride,
                  tile.row_bytes);
  }

  HWY_NOINLINE void write(int number, void* to, int64_t stride) {
    const Register& tile = at(number);
    for (int r = 0; r < tile.rows; ++r)
      std::memcpy(static_cast<char*>(to) + r * stride, tile.words[r].data(), tile.row_bytes);
  }

  /// TDPBF16PS: the even and the odd halves are summed apart, then together, then with C.
  HWY_NOINLINE void multiply(int sums, int left, int right) {
    Register& c = at(sums);
    const Register& a = at(left);
    const Register& b = at(right);
    require(sums != left && sums != right && left != right, "a register is named twice");
    require(c.rows == a.rows && c.row_bytes == b.row_bytes && a.row_bytes == 4 * b.rows,
            "the shapes do not agree");
    for (int m = 0; m < c.rows; ++m) {
      for (int n = 0; n < c.row_bytes / 4; n += kWidth) {
        Vector even = hn::Zero(kF32);
        Vector odd = even;
        for (int k = 0; k < b.rows; ++k) {
          const Vector x = splat(a.words[m][k]);
          const Vector y = load(&b.words[k][n]);
          even = flushed(hn::MulAdd(even_halves(x), even_halves(y), even));
          odd = flushed(hn::MulAdd(odd_halves(x), odd_halves(y), odd));
        }
        float* const sum = &c.words[m][n];
        store(flushed(hn::Add(flushed(load(sum)), flushed(hn::Add(even, odd)))), sum);
      }
    }
  }

 private:
  struct Register {
    int rows;
    int row_bytes;
    std::array<std::array<float, 16>, 16> words;
  };

  static void require(bool holds, const char* fault) {
    if (!holds) throw std::logic_error(fault);
  }

  Register& at(int number) {
    require(tiles_ && tiles_->at(number).rows > 0, "the register is not configured");
    return (*tiles_)[number];
  }

  std::optional<std::array<Register, 8>> tiles_;
};

inline AmxModel& amx() {
  thread_local AmxModel model;
  return model;
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbf16ps
#define _tile_loadconfig amx().configure
#define _tile_release amx().release
#define _tile_zero amx().zero
#define _tile_loadd amx().read
#define _tile_stored amx().write
#define _tile_dpbf16ps amx().multiply
// NOLINTEND(bugprone-reserved-identifier)
