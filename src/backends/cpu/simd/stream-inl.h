// Products for a few queries, which are bound by memory: K and V are read once, where they lie and
// in their own dtype, with vectors along the channels.
#if defined(MASKFUSE_CPU_SIMD_STREAM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_STREAM_INL_H_
#undef MASKFUSE_CPU_SIMD_STREAM_INL_H_
#else
#define MASKFUSE_CPU_SIMD_STREAM_INL_H_
#endif

#include "backends/cpu/simd/strands-inl.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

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

/// It stores whole vectors, so the scores of a short band spill onto keys that come later.
template <int kLanes, class T>
HWY_FLATTEN HWY_NOINLINE void score_band(const ConstMatrix queries, const Band<T>& band,
                                         const Matrix scores) {
  std::array<RegisterTile<kStrands, kWidth>, kLanes> products;
  const auto keep = [&](int round, const RegisterTile<kLanes, kStrands>& sums) HWY_ATTR {
    unrolled<kLanes * kStrands>([&](int i) HWY_ATTR {
      products[i / kStrands][i % kStrands][round] = sums[i / kStrands][i % kStrands];
    });
  };
  band.for_each_round([&](int number, const Round<T>& round) HWY_ATTR {
    auto sums = zero_tile<kLanes, kStrands>();
    round.for_each_vector([&](int64_t channel, const StrandVectors& keys) HWY_ATTR {
      unrolled<kLanes>([&](int l) HWY_ATTR {
        const Vector query = load(queries[l] + channel);
        unrolled<kStrands>([&](int s)
                               HWY_ATTR { sums[l][s] = hn::MulAdd(query, keys[s], sums[l][s]); });
      });
    });
    keep(number, sums);
  });
  for (int number = band.size; number < kWidth; ++number)
    keep(number, zero_tile<kLanes, kStrands>());
  for (int l = 0; l < kLanes; ++l) {
    for (int s = 0; s < kStrands; ++s)
      store(fold<kWidth>(products[l][s].data()), scores[l] + band.key(s, 0));
  }
}

/// The sums of kLanes queries for each vector of channels.
template <int kLanes>
using BandSums = std::array<std::array<Vector, kLanes>, kMaxHeadSize / kWidth>;

template <bool kAdds, int kLanes, class T>
HWY_INLINE void weigh_round(const RegisterTile<kLanes, kStrands>& weights, const Round<T>& round,
                            BandSums<kLanes>& sums) {
  auto* next = sums.data();
  round.for_each_vector([&](int64_t, const StrandVectors& values) HWY_ATTR {
    unrolled<kLanes>([&](int l) HWY_ATTR {
      Vector sum = kAdds ? hn::MulAdd(weights[l][0], values[0], (*next)[l])
                         : hn::Mul(weights[l][0], values[0]);
      unrolled<kStrands - 1>(
          [&](int s) HWY_ATTR { sum = hn::MulAdd(weights[l][s + 1], values[s + 1], sum); });
      (*next)[l] = sum;
    });
    ++next;
  });
}

/// Each band is summed on its own, since one long sum would lose accuracy.
template <int kLanes, class T>
HWY_FLATTEN HWY_NOINLINE void weigh_band(const ConstMatrix weights, const Band<T>& given,
                                         const Matrix to) {
  const Band<T> band = given;
  BandSums<kLanes> sums;
  band.for_each_round([&](int number, const Round<T>& round) HWY_ATTR {
    RegisterTile<kLanes, kStrands> own;
    unrolled<kLanes * kStrands>([&](int i) HWY_ATTR {
      own[i % kLanes][i / kLanes] = splat(weights[i % kLanes][band.key(i / kLanes, number)]);
    });
    number > 0 ? weigh_round<true, kLanes>(own, round, sums)
               : weigh_round<false, kLanes>(own, round, sums);
  });
  for (int v = 0; v < band.head_size / kWidth; ++v) {
    unrolled<kLanes>([&](int l) HWY_ATTR {
      Real* const at = to[l] + v * kWidth;
      store(band.first > 0 ? hn::Add(load(at), sums[v][l]) : sums[v][l], at);
    });
  }
}

inline void stream_keys(ConstMatrix queries, const Stream& keys, Matrix scores) {
  for_each_band<kWidth>(keys, [&](auto lanes, int first_lane, const auto& band) HWY_ATTR {
    score_band<lanes>(queries.from(first_lane), band, scores.from(first_lane));
  });
}

inline void stream_values(Matrix weights, const Stream& values, Matrix sums) {
  for (int lane = 0; lane < values.heads * values.lanes; ++lane)
    unrolled<kStrands - 1>([&](int n) { weights[lane][values.rows.count + n] = 0; });
  for_each_band<kLongestBand>(values, [&](auto lanes, int first_lane, const auto& band) HWY_ATTR {
    weigh_band<lanes>(weights.from(first_lane), band, sums.from(first_lane));
  });
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
