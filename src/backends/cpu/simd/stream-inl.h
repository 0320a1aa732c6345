// Products for a few queries, which are bound by memory: K and V are read once, where they lie and
// in their own dtype, with vectors along the channels.
#if defined(MASKFUSE_CPU_SIMD_STREAM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_STREAM_INL_H_
#undef MASKFUSE_CPU_SIMD_STREAM_INL_H_
#else
#define MASKFUSE_CPU_SIMD_STREAM_INL_H_
#endif

#include <span>

#include "backends/cpu/simd/registers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

/// How far prefetches run ahead. Memory is fastest when asked in address order and without a pause.
/// Several heads take turns at the same `rows_at_once`, so all of those must have been asked for.
template <class T>
HWY_INLINE int lead_rows(const Stream& stream, int rows_at_once) {
  constexpr int kLeadBytes = 6144;
  const int lead = ceil_div<int>(kLeadBytes, stream.rows.channels * sizeof(T));
  return stream.heads > 1 ? std::max(lead, rows_at_once) : lead;
}

template <class T>
constexpr int lines_of(int elements) {
  return ceil_div<int>(elements * sizeof(T), kCacheLine);
}

#if HWY_TARGET == HWY_AVX2  // A shuffle between the halves of a vector is slow, so they come last.

/// `fold` within each half, for vectors that lie kStep apart.
template <int kCount, int kStep = 1>
HWY_INLINE Vector fold_halves(const Vector* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    const Vector even = fold_halves<kCount / 2, 2 * kStep>(vectors);
    const Vector odd = fold_halves<kCount / 2, 2 * kStep>(vectors + kStep);
    return hn::Add(hn::InterleaveLower(kReals, even, odd), hn::InterleaveUpper(kReals, even, odd));
  }
}

template <int kCount>
HWY_INLINE Vector fold(const Vector* vectors) {
  const Vector low = fold_halves<kCount / 2>(vectors);
  const Vector high = fold_halves<kCount / 2>(vectors + kCount / 2);
  return hn::Add(hn::ConcatLowerLower(kReals, high, low), hn::ConcatUpperUpper(kReals, high, low));
}

#else

/// Adds neighbouring lanes of the vectors, laid end to end, until one vector is left. After kWidth
/// vectors in all, lane i holds the sum of vector i.
template <int kCount>
HWY_INLINE Vector fold(const Vector* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    Vector even;
    Vector odd;
    unzip(fold<kCount / 2>(vectors), fold<kCount / 2>(vectors + kCount / 2), even, odd);
    return hn::Add(even, odd);
  }
}

#endif

/// sums[r][c] += left(r) · right(c), with the shorter side held in registers.
template <int kRows, int kColumns, class Left, class Right>
HWY_INLINE void add_products(RegisterTile<kRows, kColumns>& sums, const Left& left,
                             const Right& right) {
  constexpr bool kByRow = kRows >= kColumns;
  constexpr int kHeld = std::min(kRows, kColumns);
  std::array<Vector, kHeld> held;
  unrolled<kHeld>([&](int h) HWY_ATTR { held[h] = kByRow ? right(h) : left(h); });
  unrolled<std::max(kRows, kColumns)>([&](int n) HWY_ATTR {
    const Vector passing = kByRow ? left(n) : right(n);
    unrolled<kHeld>([&](int h) HWY_ATTR {
      Vector& sum = kByRow ? sums[n][h] : sums[h][n];
      sum = hn::MulAdd(passing, held[h], sum);
    });
  });
}

/// The vectors of sums that fit in registers. As a power of two, they take whole cache lines.
template <int kLanes>
constexpr int kSumsOfALane = kHas32Registers || kLanes < 4 ? 4 : 2;

/// The address of each row. The last is repeated to the end of its vector of keys.
template <class T>
HWY_INLINE std::array<const T*, kStreamedTileKeys> find_rows(const ConstRows rows) {
  std::array<const T*, kStreamedTileKeys> found;
  for (int n = 0; n < rows.count; ++n) found[n] = static_cast<const T*>(rows.data) + rows.offset(n);
  for (int n = rows.count; n % kWidth != 0; ++n) found[n] = found[n - 1];
  return found;
}

/// The scores of kLanes queries with a vector's worth of keys, in some of their channels.
template <class T, int kLanes>
HWY_FLATTEN HWY_NOINLINE void score_keys(const ConstMatrix queries, const T* const* keys,
                                         Range channels, const Matrix scores, Sweep& ahead) {
  constexpr int kKeys = std::min(kWidth, kSumsOfALane<kLanes>);
  Sweep sweep = ahead;
  RegisterTile<kLanes, kWidth> products;
  unrolled<kWidth / kKeys>([&](int part) HWY_ATTR {
    const int key = part * kKeys;
    std::array<const T*, kKeys> rows;
    unrolled<kKeys>([&](int k) { rows[k] = keys[key + k] + channels.begin; });
    auto sums = zero_tile<kLanes, kKeys>();
    for (int64_t c = 0; c < channels.size(); c += kWidth) {
      unrolled<lines_of<T>(kKeys * kWidth)>([&](int) { sweep.step(); });
      add_products<kLanes, kKeys>(
          sums, [&](int l) HWY_ATTR { return load(queries[l] + c); },
          [&](int k) HWY_ATTR { return load(rows[k] + c); });
    }
    unrolled<kLanes * kKeys>(
        [&](int i) HWY_ATTR { products[i / kKeys][key + i % kKeys] = sums[i / kKeys][i % kKeys]; });
  });
  ahead = sweep;
  unrolled<kLanes>([&](int l) HWY_ATTR { store(fold<kWidth>(products[l].data()), scores[l]); });
}

/// Sums a band of values for kLanes queries, in some of their channels.
template <class T, int kLanes>
HWY_FLATTEN HWY_NOINLINE void weigh_values(const ConstMatrix weights,
                                           std::span<const T* const> values, Range channels,
                                           bool adds, const Matrix to, Sweep& ahead) {
  Sweep sweep = ahead;
  const auto panel = [&](auto vectors, int column) HWY_ATTR {
    constexpr int kVectors = decltype(vectors)::value;
    auto sums = zero_tile<kLanes, kVectors>();
    for (size_t key = 0; key < values.size(); ++key) {
      const T* const row = values[key] + channels.begin + column;
      unrolled<lines_of<T>(kVectors * kWidth)>([&](int) { sweep.step(); });
      add_products<kLanes, kVectors>(
          sums, [&](int l) HWY_ATTR { return splat(weights[l][key]); },
          [&](int v) HWY_ATTR { return load(row + v * kWidth); });
    }
    if (adds) add_tile<kLanes, kVectors>(to.from(0, column), nullptr, sums);
    store_tile<kLanes, kVectors>(sums, to.from(0, column));
    return kVectors * kWidth;
  };
  constexpr std::integral_constant<int, kSumsOfALane<kLanes>> kWidest;
  int column = 0;
  while (column + kWidest * kWidth <= channels.size()) column += panel(kWidest, column);
  while (column < channels.size()) column += panel(std::integral_constant<int, 1>(), column);
  ahead = sweep;
}

/// Calls group(size as a constant, first lane, its head's channels, whether it is the head's first)
/// for nearly equal groups of up to 4 lanes.
template <class Group>
HWY_INLINE void for_each_lane_group(const Stream& stream, int head_size, const Group& group) {
  for (int head = 0; head < stream.heads; ++head) {
    const Range channels = {head * head_size, (head + 1) * head_size};
    for (int done = 0, size = 0; done < stream.lanes; done += size) {
      const int left = stream.lanes - done;
      const int lane = head * stream.lanes + done;
      size = left == 5 || left == 6 ? 3 : std::min(left, 4);
      if (size == 1) group(std::integral_constant<int, 1>(), lane, channels, done == 0);
      if (size == 2) group(std::integral_constant<int, 2>(), lane, channels, done == 0);
      if (size == 3) group(std::integral_constant<int, 3>(), lane, channels, done == 0);
      if (size == 4) group(std::integral_constant<int, 4>(), lane, channels, done == 0);
    }
  }
}

inline void stream_keys(ConstMatrix queries, const Stream& keys, Matrix scores) {
  with_element_type(keys.rows.dtype, [&]<class T>(T) HWY_ATTR {
    const int lead = lead_rows<T>(keys, kWidth);
    const int head_size = keys.rows.channels / keys.heads;
    Sweep idle = Sweep::idle(queries.data);
    const auto rows = find_rows<T>(keys.rows);
    for (int first = 0; first < keys.rows.count; first += kWidth) {
      Sweep sweep(keys.rows, first + lead);
      for_each_lane_group(keys, head_size,
                          [&](auto size, int lane, Range channels, bool leads) HWY_ATTR {
                            score_keys<T, size>(queries.from(lane), &rows[first], channels,
                                                scores.from(lane, first), leads ? sweep : idle);
                          });
    }
  });
}

inline void stream_values(ConstMatrix weights, const Stream& values, int band_size, Matrix sums) {
  with_element_type(values.rows.dtype, [&]<class T>(T) HWY_ATTR {
    const int lead = lead_rows<T>(values, band_size);
    const int head_size = values.rows.channels / values.heads;
    Sweep idle = Sweep::idle(weights.data);
    const auto rows = find_rows<T>(values.rows);
    for (int first = 0; first < values.rows.count; first += band_size) {
      const auto band =
          std::span(rows).subspan(first, std::min(band_size, values.rows.count - first));
      Sweep sweep(values.rows, first + lead);
      for_each_lane_group(values, head_size,
                          [&](auto size, int lane, Range channels, bool leads) HWY_ATTR {
                            weigh_values<T, size>(weights.from(lane, first), band, channels,
                                                  first > 0, sums.from(lane), leads ? sweep : idle);
                          });
    }
  });
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
