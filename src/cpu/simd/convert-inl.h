// Moving rows between a caller's arrays and scratch matrices.
#if defined(MASKFUSE_CPU_SIMD_CONVERT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_CONVERT_INL_H_
#undef MASKFUSE_CPU_SIMD_CONVERT_INL_H_
#else
#define MASKFUSE_CPU_SIMD_CONVERT_INL_H_
#endif

#include <cmath>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {

/// Up to a vector of elements at any stride, followed by zeros.
template <class T>
HWY_INLINE Vector load_some(const T* from, int64_t stride, int count) {
  if (stride == 1 && count >= kWidth) return load(from);
  std::array<T, kWidth> gathered = {};
  for (int i = 0; i < std::min(count, kWidth); ++i) gathered[i] = from[i * stride];
  return load(gathered.data());
}

template <class T>
HWY_INLINE void store_some(Vector vector, T* to, int64_t stride, int count) {
  if (stride == 1 && count >= kWidth) return store(vector, to);
  std::array<T, kWidth> converted;
  store(vector, converted.data());
  for (int i = 0; i < std::min(count, kWidth); ++i) to[i * stride] = converted[i];
}

template <class T>
void widen_rows(const ConstRows from, const Matrix to) {
  for (int r = 0; r < from.count; ++r) {
    const T* row = static_cast<const T*>(from.data) + r * from.stride;
    for (int c = 0; c < from.channels; c += kWidth) {
      store(load_some(row + c * from.channel_stride, from.channel_stride, from.channels - c),
            to[r] + c);
    }
  }
}

/// Only a bias comes in float64. A finite one must stay finite, or it would hide its pair.
inline void widen_doubles(const ConstRows& from, Matrix to) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  for (int r = 0; r < from.count; ++r) {
    const double* row = static_cast<const double*>(from.data) + r * from.stride;
    for (int c = 0; c < round_up(from.channels, kWidth); ++c) {
      const double value = c < from.channels ? row[c * from.channel_stride] : 0.0;
      to[r][c] =
          static_cast<float>(std::isinf(value) ? value : std::clamp(value, -kLargest, kLargest));
    }
  }
}

inline void widen(const ConstRows& from, Matrix to) {
  if (from.dtype == DType::kFloat64) return widen_doubles(from, to);
  with_element_type(from.dtype, [&]<class T>(T) HWY_ATTR { widen_rows<T>(from, to); });
}

template <class T>
void narrow_rows(const ConstMatrix from, const float* factors, const Rows to) {
  const Vector zero = hn::Zero(kF32);
  for (int r = 0; r < to.count; ++r) {
    T* row = static_cast<T*>(to.data) + r * to.stride;
    const float factor = factors == nullptr ? 1.0F : factors[r];
    const bool blank = from.data == nullptr || (factor == 0.0F && std::signbit(factor));
    for (int c = 0; c < to.channels; c += kWidth) {
      // Adding 0 turns −0 into +0, whose sign a hidden value might otherwise have decided.
      const Vector value = blank ? zero : hn::MulAdd(load(from[r] + c), splat(factor), zero);
      store_some(value, row + c * to.channel_stride, to.channel_stride, to.channels - c);
    }
  }
}

inline void narrow(ConstMatrix from, const float* factors, const Rows& to) {
  with_element_type(to.dtype, [&]<class T>(T) HWY_ATTR { narrow_rows<T>(from, factors, to); });
}

/// Each round of unzipping rotates the bits of an element's index by one place.
HWY_INLINE void transpose_square(std::array<Vector, kWidth>& square) {
  unrolled<std::countr_zero(unsigned{kWidth})>([&](int) HWY_ATTR {
    const std::array<Vector, kWidth> before = square;
    unrolled<kWidth / 2>([&](int i) HWY_ATTR {
      unzip(before[2 * i], before[2 * i + 1], square[i], square[i + kWidth / 2]);
    });
  });
}

HWY_FLATTEN inline void transpose(const ConstMatrix from, int rows, int columns, const Matrix to) {
  for (int r = 0; r < rows; r += kWidth) {
    for (int c = 0; c < columns; c += kWidth) {
      std::array<Vector, kWidth> square;
      unrolled<kWidth>([&](int i) HWY_ATTR {
        square[i] = r + i < rows ? load(from[r + i] + c) : hn::Zero(kF32);
      });
      transpose_square(square);
      unrolled<kWidth>([&](int i) HWY_ATTR { store(square[i], to[c + i] + r); });
    }
  }
}

/// Adding one to an exponent of all ones, which NaN and infinity have, carries into the sign.
inline bool all_finite(const ConstMatrix matrix, int rows, int columns, bool paired) {
  const uint32_t halves = paired ? 0x10001 : 0x10000;
  const auto exponents = hn::Set(kU32, 0x7F80 * halves);
  auto carries = hn::Zero(kU32);
  for (int r = 0; r < rows; ++r) {
    for (int c = 0; c < columns; c += kWidth) {
      const auto bits = hn::BitCast(kU32, load_some(matrix[r] + c, 1, columns - c));
      carries = hn::Or(carries, hn::Add(hn::And(bits, exponents), hn::Set(kU32, 0x80 * halves)));
    }
  }
  return hn::AllTrue(kU32,
                     hn::Eq(hn::And(carries, hn::Set(kU32, 0x8000 * halves)), hn::Zero(kU32)));
}

inline void dot_rows(ConstMatrix left, ConstMatrix right, int rows, int columns, float* dots) {
  for (int r = 0; r < rows; ++r) {
    Vector sum = hn::Zero(kF32);
    for (int c = 0; c < columns; c += kWidth)
      sum = hn::MulAdd(load(left[r] + c), load(right[r] + c), sum);
    dots[r] = sum_of(sum);
  }
}

inline void blend(float* sum, float keep, const float* row, float factor, int columns) {
  for (int c = 0; c < columns; c += kWidth) {
    store(hn::MulAdd(load(row + c), splat(factor), hn::Mul(load(sum + c), splat(keep))), sum + c);
  }
}

}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
