// Softmax a tile at a time, and its derivative.
#if defined(MASKFUSE_CPU_SIMD_SOFTMAX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_SOFTMAX_INL_H_
#undef MASKFUSE_CPU_SIMD_SOFTMAX_INL_H_
#else
#define MASKFUSE_CPU_SIMD_SOFTMAX_INL_H_
#endif

#include "backends/cpu/simd/scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

/// The largest of `count` vectors that lie `step` apart, and of `peak`.
HWY_INLINE Vector largest(const Real* scores, int count, int64_t step, Vector peak) {
  std::array<Vector, 4> chains = {peak, peak, peak, peak};  // To hide the latency of Max.
  int i = 0;
  for (; i + 4 <= count; i += 4) {
    unrolled<4>([&](int c)
                    HWY_ATTR { chains[c] = hn::Max(load(scores + (i + c) * step), chains[c]); });
  }
  for (; i < count; ++i) chains[0] = hn::Max(load(scores + i * step), chains[0]);
  return hn::Max(hn::Max(chains[0], chains[1]), hn::Max(chains[2], chains[3]));
}

HWY_INLINE Vector marked_if_hidden(Vector score, Vector weight) {
  return hn::IfThenElse(hn::Eq(score, splat(kHiddenScore)), splat(kMark), weight);
}

/// Replaces such vectors by their weights, and gives the sum of those. The peak is subtracted
/// before any scaling, which is exact for the scores that matter, however large they are.
template <bool kMarks>
HWY_INLINE Vector exponentiate(Real* scores, int count, int64_t step, Vector peak,
                               const Factor& factor) {
  Vector total = hn::Zero(kReals);
  in_batches(count, [&]<class Size>(Size, int first) HWY_ATTR {
    Batch<Size::value> gaps;
    unrolled<Size::value>(
        [&](int i) HWY_ATTR { gaps[i] = hn::Sub(load(scores + (first + i) * step), peak); });
    const auto weights = exp2_of_product(gaps, factor);
    Vector sum = weights[0];
    unrolled<Size::value>([&](int i) HWY_ATTR {
      Real* score = scores + (first + i) * step;
      if (i > 0) sum = hn::Add(sum, weights[i]);
      store(kMarks ? marked_if_hidden(load(score), weights[i]) : weights[i], score);
    });
    total = hn::Add(total, sum);
  });
  return total;
}

/// Moves a vector of lanes on to a new peak, and adds the total of a tile's weights.
HWY_INLINE void advance(Softmax<Real>& softmax, int lane, Vector peak, Vector total,
                        const Factor& factor) {
  const Vector rescale = exp2_of_product(hn::Sub(load(&softmax.peak[lane]), peak), factor);
  store(peak, &softmax.peak[lane]);
  store(rescale, &softmax.rescale[lane]);
  store(hn::MulAdd(load(&softmax.total[lane]), rescale, total), &softmax.total[lane]);
}

template <bool kMarks>
HWY_INLINE void update_key_major(const Patch patch, const Real* peaks, Softmax<Real>& softmax,
                                 const Matrix scores) {
  const Factor factor(softmax.unit * kLog2E);
  const int keys = patch.size();
  for (int lane = patch.first_lane; lane < patch.end_lane; lane += kWidth) {
    const Vector before = load(&softmax.peak[lane]);
    const Vector peak = peaks != nullptr ? hn::Max(load(peaks + lane), before)
                                         : largest(scores.data + lane, keys, scores.stride, before);
    advance(softmax, lane, peak,
            exponentiate<kMarks>(scores.data + lane, keys, scores.stride, peak, factor), factor);
  }
}

template <bool kMarks>
HWY_INLINE void update_lane_major(const Patch patch, Softmax<Real>& softmax, const Matrix scores) {
  const Factor factor(softmax.unit * kLog2E);
  const int vectors = ceil_div(patch.size(), kWidth);
  const int last = (vectors - 1) * kWidth;
  const LaneMask is_key = hn::FirstN(kReals, patch.size() - last);
  // Short loops let the rows' reductions overlap.
  std::array<Real, kStreamedLanes> peaks = {};
  std::array<Real, kStreamedLanes> totals = {};
  for (int lane = 0; lane < patch.end_lane; ++lane) {
    const Vector tail = hn::IfThenElse(is_key, load(scores[lane] + last), splat(kHiddenScore));
    store(tail, scores[lane] + last);
    const Vector peak =
        largest(scores[lane], vectors - 1, kWidth, hn::Max(tail, splat(softmax.peak[lane])));
    peaks[lane] = hn::GetLane(hn::MaxOfLanes(kReals, peak));
  }
  for (int lane = 0; lane < patch.end_lane; ++lane) {
    totals[lane] =
        sum_of(exponentiate<kMarks>(scores[lane], vectors, kWidth, splat(peaks[lane]), factor));
  }
  for (int lane = 0; lane < patch.end_lane; lane += kWidth)
    advance(softmax, lane, load(&peaks[lane]), load(&totals[lane]), factor);
}

HWY_FLATTEN inline void update_softmax(const Patch& patch, const Real* peaks,
                                       Softmax<Real>& softmax, bool mark, Matrix scores) {
  if (patch.layout == Layout::kKeyMajor) {
    return mark ? update_key_major<true>(patch, peaks, softmax, scores)
                : update_key_major<false>(patch, peaks, softmax, scores);
  }
  mark ? update_lane_major<true>(patch, softmax, scores)
       : update_lane_major<false>(patch, softmax, scores);
}

/// For the key-major layout.
HWY_FLATTEN inline void differentiate_softmax(const Patch& given,
                                              const SoftmaxGradient<Real>& softmax, Real scale,
                                              const ConstMatrix softcap_slope, const Matrix scores,
                                              const Matrix d_weights) {
  const Patch patch = given;
  const Vector unit = splat(softmax.unit);
  for (int lane = patch.first_lane; lane < patch.end_lane; lane += kWidth) {
    const Vector peak = load(&softmax.peak[lane]);
    const Vector offset = load(&softmax.offset[lane]);
    const Vector baseline = load(&softmax.baseline[lane]);
    in_batches(patch.size(), [&]<class Size>(Size, int first) HWY_ATTR {
      Batch<Size::value> gaps;
      unrolled<Size::value>([&](int i) HWY_ATTR {
        gaps[i] = hn::MulSub(hn::Sub(load(scores[first + i] + lane), peak), unit, offset);
      });
      const auto weights = exp2_of_product(gaps, Factor(kLog2E));
      unrolled<Size::value>([&](int i) HWY_ATTR {
        const int key = first + i;
        Vector d_score = hn::Mul(weights[i], hn::Sub(load(d_weights[key] + lane), baseline));
        if (softcap_slope.data != nullptr)
          d_score = hn::Mul(d_score, load(softcap_slope[key] + lane));
        // Adding 0 keeps a visible pair from looking marked.
        d_score = hn::MulAdd(d_score, splat(scale), hn::Zero(kReals));
        const Vector score = load(scores[key] + lane);
        store(marked_if_hidden(score, weights[i]), scores[key] + lane);
        store(marked_if_hidden(score, d_score), d_weights[key] + lane);
      });
    });
  }
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
