// Products for a few queries, which are bound by memory: K and V are read once, where they lie and
// in their own dtype, with vectors along the channels.
#if defined(MASKFUSE_CPU_SIMD_STREAM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_STREAM_INL_H_
#undef MASKFUSE_CPU_SIMD_STREAM_INL_H_
#else
#define MASKFUSE_CPU_SIMD_STREAM_INL_H_
#endif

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

/// The scores of kLanes queries with a vector's worth of keys. Past the last key it repeats that.
template <class T, int kLanes>
HWY_FLATTEN HWY_NOINLINE void score_keys(const ConstMatrix queries, const ConstRows keys, int first,
                                         const Matrix scores, Sweep& ahead) {
  constexpr int kKeys = std::min(kWidth, kHas32Registers || kLanes < 3 ? 4 : 2);
  Sweep sweep = ahead;
  auto partial = zero_tile<kLanes, kWidth / kKeys>();
  for (int key = 0; key < kWidth && first + key < keys.count; key += kKeys) {
    std::array<const T*, kKeys> rows;
    unrolled<kKeys>([&](int k) HWY_ATTR {
      rows[k] =
          static_cast<const T*>(keys.data) + keys.offset(std::min(first + key + k, keys.count - 1));
    });
    auto sums = zero_tile<kLanes, kKeys>();
    for (int c = 0; c < keys.channels; c += kWidth) {
      unrolled<lines_of<T>(kKeys * kWidth)>([&](int) { sweep.step(); });
      unrolled<kKeys>([&](int k) HWY_ATTR {
        const Vector channels = load(rows[k] + c);
        unrolled<kLanes>([&](int l) HWY_ATTR {
          sums[l][k] = hn::MulAdd(load(queries[l] + c), channels, sums[l][k]);
        });
      });
    }
    unrolled<kLanes>([&](int l)
                         HWY_ATTR { partial[l][key / kKeys] = fold<kKeys>(sums[l].data()); });
  }
  ahead = sweep;
  unrolled<kLanes>(
      [&](int l) HWY_ATTR { store(fold<kWidth / kKeys>(partial[l].data()), scores[l] + first); });
}

template <class T, int kLanes, int kVectors>
HWY_FLATTEN HWY_NOINLINE void weigh_values(const ConstMatrix weights, const ConstRows values,
                                           Range band, int column, const Matrix to, Sweep& ahead) {
  Sweep sweep = ahead;
  auto sums = zero_tile<kLanes, kVectors>();
  for (int key = band.begin; key < band.end; ++key) {
    const T* row = static_cast<const T*>(values.data) + values.offset(key) + column;
    unrolled<lines_of<T>(kVectors * kWidth)>([&](int) { sweep.step(); });
    unrolled<kVectors>([&](int v) HWY_ATTR {
      const Vector channels = load(row + v * kWidth);
      unrolled<kLanes>([&](int l) HWY_ATTR {
        sums[l][v] = hn::MulAdd(splat(weights[l][key]), channels, sums[l][v]);
      });
    });
  }
  ahead = sweep;
  if (band.begin > 0) add_tile<kLanes, kVectors>(to.from(0, column), nullptr, sums);
  store_tile<kLanes, kVectors>(sums, to.from(0, column));
}

/// Calls group(size as a constant, first lane) for groups of 4, 2 and 1 lanes.
template <class Group>
HWY_INLINE void for_each_lane_group(int lanes, const Group& group) {
  for (int lane = 0; lane + 4 <= lanes; lane += 4) group(std::integral_constant<int, 4>(), lane);
  if ((lanes & 2) != 0) group(std::integral_constant<int, 2>(), lanes & ~3);
  if ((lanes & 1) != 0) group(std::integral_constant<int, 1>(), lanes - 1);
}

inline void stream_keys(ConstMatrix queries, const Stream& keys, Matrix scores) {
  with_element_type(keys.rows.dtype, [&]<class T>(T) HWY_ATTR {
    const int lead = lead_rows<T>(keys, kWidth);
    Sweep idle = Sweep::idle(queries.data);
    const ConstRows first_head = keys.head(0);
    for (int first = 0; first < keys.rows.count; first += kWidth) {
      Sweep sweep(keys.rows, first + lead);
      ConstRows head = first_head;
      for (int own = 0; own < keys.heads * keys.lanes; own += keys.lanes) {
        for_each_lane_group(keys.lanes, [&](auto size, int lane) HWY_ATTR {
          score_keys<T, size>(queries.from(own + lane), head, first, scores.from(own + lane),
                              lane == 0 ? sweep : idle);
        });
        head = head.columns(head.channels, head.channels);
      }
    }
  });
}

inline void stream_values(ConstMatrix weights, const Stream& values, int band_size, Matrix sums) {
  with_element_type(values.rows.dtype, [&]<class T>(T) HWY_ATTR {
    const int lead = lead_rows<T>(values, band_size);
    Sweep idle = Sweep::idle(weights.data);
    const ConstRows first_head = values.head(0);
    for (int first = 0; first < values.rows.count; first += band_size) {
      const Range band = {first, std::min(first + band_size, values.rows.count)};
      Sweep sweep(values.rows, first + lead);
      ConstRows head = first_head;
      for (int own = 0; own < values.heads * values.lanes; own += values.lanes) {
        for_each_panel(head.channels / kWidth, [&](auto vectors, int column) HWY_ATTR {
          for_each_lane_group(values.lanes, [&](auto size, int lane) HWY_ATTR {
            weigh_values<T, size, decltype(vectors)::value>(weights.from(own + lane), head, band,
                                                            column, sums.from(own + lane),
                                                            lane == 0 ? sweep : idle);
          });
        });
        head = head.columns(head.channels, head.channels);
      }
    }
  });
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
