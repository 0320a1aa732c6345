// Moving rows between a caller's arrays and scratch matrices.
#if defined(MASKFUSE_CPU_SIMD_CONVERT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_CONVERT_INL_H_
#undef MASKFUSE_CPU_SIMD_CONVERT_INL_H_
#else
#define MASKFUSE_CPU_SIMD_CONVERT_INL_H_
#endif

#include <cmath>

#include "backends/cpu/simd/vector-inl.h"
#include "core/elements.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

/// Vector access to a caller's row of T. Unless kWhole, elements may be strided, and the last
/// vector is padded with zeros.
template <class Element, bool kWhole>
struct TypedRow {
  using T = std::remove_const_t<Element>;

  Element* data;
  int channels;
  int64_t stride;

  HWY_INLINE bool is_whole(int channel) const {
    return kWhole || (stride == 1 && channel + kWidth <= channels);
  }

  HWY_INLINE Vector read(int channel) const {
    if (is_whole(channel)) return load(data + channel);
    std::array<T, kWidth> gathered = {};
    for (int i = 0; i < std::min(channels - channel, kWidth); ++i)
      gathered[i] = data[(channel + i) * stride];
    return load(gathered.data());
  }

  HWY_INLINE void write(Vector vector, int channel) const {
    if (is_whole(channel)) return store(vector, data + channel);
    std::array<T, kWidth> converted;
    store(vector, converted.data());
    for (int i = 0; i < std::min(channels - channel, kWidth); ++i)
      data[(channel + i) * stride] = converted[i];
  }
};

template <class T, bool kWhole, class Void>
struct TypedRows : BasicRows<Void> {
  using Element = std::conditional_t<std::is_const_v<Void>, const T, T>;

  HWY_INLINE TypedRow<Element, kWhole> operator[](int row) const {
    return {static_cast<Element*>(this->data) + this->offset(row), this->channels,
            this->channel_stride};
  }
};

/// Calls body(TypedRows).
template <class Void, class Body>
HWY_INLINE void with_typed(const BasicRows<Void>& rows, const Body& body) {
  with_element_type(rows.dtype, [&]<class T>(T) HWY_ATTR {
    if (rows.has_whole_vectors(kWidth)) return body(TypedRows<T, true, Void>{rows});
    body(TypedRows<T, false, Void>{rows});
  });
}

/// Only a bias comes in another precision. A finite one must stay finite, or it would hide its
/// pair.
inline void convert(const ConstRows& from, Matrix to) {
  constexpr double kLargest = std::numeric_limits<Real>::max();
  const auto number = [&](int64_t at) -> double {
    if (from.dtype == DType::kFloat64) return static_cast<const double*>(from.data)[at];
    if (from.dtype == DType::kFloat32) return static_cast<const float*>(from.data)[at];
    return load_element(from.dtype, static_cast<const uint16_t*>(from.data) + at);
  };
  for (int r = 0; r < from.count; ++r) {
    for (int c = 0; c < round_up(from.channels, kWidth); ++c) {
      const double value = c < from.channels ? number(from.offset(r) + c * from.channel_stride) : 0;
      to[r][c] =
          static_cast<Real>(std::isinf(value) ? value : std::clamp(value, -kLargest, kLargest));
    }
  }
}

HWY_FLATTEN inline void widen(const ConstRows& from, const Matrix to) {
  if ((from.dtype == DType::kFloat64) != kIsDouble) return convert(from, to);
  with_typed(from, [to](const auto rows) HWY_ATTR {
    for (int r = 0; r < rows.count; ++r) {
      const auto row = rows[r];
      for (int c = 0; c < rows.channels; c += kWidth) store(row.read(c), to[r] + c);
    }
  });
}

HWY_FLATTEN inline void narrow(const ConstMatrix from, const Real* factors, const Rows& to) {
  with_typed(to, [from, factors](const auto rows) HWY_ATTR {
    const Vector zero = hn::Zero(kReals);
    for (int r = 0; r < rows.count; ++r) {
      const auto row = rows[r];
      const Real factor = factors == nullptr ? 1 : factors[r];
      if (from.data == nullptr || is_mark(factor)) {
        for (int c = 0; c < rows.channels; c += kWidth) row.write(zero, c);
        continue;
      }
      // Adding 0 turns −0 into +0, whose sign a hidden value might otherwise have decided.
      for (int c = 0; c < rows.channels; c += kWidth)
        row.write(hn::MulAdd(load(from[r] + c), splat(factor), zero), c);
    }
  });
}

/// A function of its own, or the compiler keeps every row's address on the stack.
template <bool kWhole>
HWY_FLATTEN HWY_NOINLINE void transpose_square(ConstMatrix from, int rows, Matrix to) {
  std::array<Vector, kWidth> square;
  unrolled<kWidth>(
      [&](int i) HWY_ATTR { square[i] = kWhole || i < rows ? load(from[i]) : hn::Zero(kReals); });
#if HWY_TARGET == HWY_AVX2
  // Crossing the middle of a vector is slow here, so the quarters are turned first, then swapped.
  constexpr int kHalf = kWidth / 2;
  unrolled<std::countr_zero(unsigned{kHalf})>([&](int) HWY_ATTR {
    const std::array<Vector, kWidth> before = square;
    unrolled<kHalf>([&](int pair) HWY_ATTR {
      const int i = 2 * pair / kHalf * kHalf + pair % (kHalf / 2);
      square[2 * pair] = hn::InterleaveLower(kReals, before[i], before[i + kHalf / 2]);
      square[2 * pair + 1] = hn::InterleaveUpper(kReals, before[i], before[i + kHalf / 2]);
    });
  });
  unrolled<kHalf>([&](int i) HWY_ATTR {
    store(hn::ConcatLowerLower(kReals, square[i + kHalf], square[i]), to[i]);
    store(hn::ConcatUpperUpper(kReals, square[i + kHalf], square[i]), to[i + kHalf]);
  });
#else
  // Each round of unzipping rotates the bits of an element's index by one place.
  unrolled<std::countr_zero(unsigned{kWidth})>([&](int) HWY_ATTR {
    const std::array<Vector, kWidth> before = square;
    unrolled<kWidth / 2>([&](int i) HWY_ATTR {
      unzip(before[2 * i], before[2 * i + 1], square[i], square[i + kWidth / 2]);
    });
  });
  unrolled<kWidth>([&](int i) HWY_ATTR { store(square[i], to[i]); });
#endif
}

inline void transpose(const ConstMatrix from, int rows, int columns, const Matrix to) {
  for (int r = 0; r < rows; r += kWidth) {
    const auto square = r + kWidth <= rows ? transpose_square<true> : transpose_square<false>;
    for (int c = 0; c < columns; c += kWidth) square(from.from(r, c), rows - r, to.from(c, r));
  }
}

/// x − x has no bit set unless x is NaN or infinite.
HWY_FLATTEN inline bool all_finite(const ConstRows& given) {
  Vector bits = hn::Zero(kReals);
  with_typed(given, [&](const auto rows) HWY_ATTR {
    for (int r = 0; r < rows.count; ++r) {
      const auto row = rows[r];
      for (int c = 0; c < rows.channels; c += kWidth) {
        const Vector numbers = row.read(c);
        bits = hn::Or(bits, hn::Sub(numbers, numbers));
      }
    }
  });
  return hn::AllTrue(kBits, hn::Eq(hn::BitCast(kBits, bits), hn::Zero(kBits)));
}

inline void dot_rows(ConstMatrix left, ConstMatrix right, int rows, int columns, Real* dots) {
  for (int r = 0; r < rows; ++r) {
    Vector sum = hn::Zero(kReals);
    for (int c = 0; c < columns; c += kWidth)
      sum = hn::MulAdd(load(left[r] + c), load(right[r] + c), sum);
    dots[r] = sum_of(sum);
  }
}

inline void blend(Real* sum, Real keep, const Real* row, Real factor, int columns) {
  for (int c = 0; c < columns; c += kWidth) {
    store(hn::MulAdd(load(row + c), splat(factor), hn::Mul(load(sum + c), splat(keep))), sum + c);
  }
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
