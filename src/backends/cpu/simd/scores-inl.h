// What happens to scores apart from softmax: options, the mask, dropout. Each serves both layouts.
#if defined(MASKFUSE_CPU_SIMD_SCORES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_SCORES_INL_H_
#undef MASKFUSE_CPU_SIMD_SCORES_INL_H_
#else
#define MASKFUSE_CPU_SIMD_SCORES_INL_H_
#endif

#include <cmath>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

/// Calls body(row, column) for the start of each vector of the patch.
template <class Body>
HWY_INLINE void for_each_vector(const Patch& patch, const Body& body) {
  const bool key_major = patch.layout == Layout::kKeyMajor;
  const Range keys = {0, patch.size()};
  const Range lanes = {patch.first_lane, patch.end_lane};
  const Range rows = key_major ? keys : lanes;
  const Range columns = key_major ? lanes : keys;
  for (int row = rows.begin; row < rows.end; ++row) {
    for (int column = columns.begin; column < columns.end; column += kWidth) body(row, column);
  }
}

/// Replaces each score by change(score, lane, key in the patch), in loops that the compiler
/// vectorises.
template <class Change>
HWY_INLINE void change_each(const Patch& given, const Matrix scores, const Change& change) {
  const Patch patch = given;
  const bool key_major = patch.layout == Layout::kKeyMajor;
  for_each_vector(patch, [&](int row, int column) HWY_ATTR {
    Real* vector = scores[row] + column;
    if (key_major) {
#pragma omp simd
      for (int i = 0; i < kWidth; ++i) vector[i] = change(vector[i], column + i, row);
    } else {
#pragma omp simd
      for (int i = 0; i < kWidth; ++i) vector[i] = change(vector[i], row, column + i);
    }
  });
}

HWY_FLATTEN inline void adjust(const Patch& patch, const ScoreRule<Real>& given,
                               const Matrix scores) {
  const ScoreRule<Real> rule = given;
  const bool capped = rule.softcap != 0;
  const Vector scale = splat(capped ? rule.scale / rule.softcap : rule.scale);
  for_each_vector(patch, [&](int row, int column) HWY_ATTR {
    Vector score = hn::Mul(load(scores[row] + column), scale);
    if (capped) {
      const Vector squashed = tanh(score);
      score = hn::Mul(squashed, splat(rule.softcap));
      if (rule.softcap_slope.data != nullptr) {
        store(hn::NegMulAdd(squashed, squashed, splat(1)), rule.softcap_slope[row] + column);
      }
    }
    if (rule.bias.data != nullptr) {
      const Vector bias = load(rule.bias[row] + column);
      score = hn::IfThenElse(hn::Eq(bias, splat(kHiddenScore)), bias, hn::Add(score, bias));
    }
    store(score, scores[row] + column);
  });
  if (rule.alibi_slopes == nullptr) return;
  change_each(patch, scores, [rule](Real score, int lane, int key) HWY_ATTR {
    return score - rule.alibi_slopes[lane] *
                       static_cast<Real>(std::abs(rule.positions[lane] - rule.key_positions[key]));
  });
}

HWY_INLINE void keep_if(LaneMask seen, Real* scores) {
  store(hn::IfThenElse(seen, load(scores), splat(kHiddenScore)), scores);
}

HWY_FLATTEN inline void hide(const Patch& given, const Matrix scores) {
  const Patch patch = given;
  if (patch.layout == Layout::kKeyMajor) {
    const Word all = lanes_in({patch.first_lane, patch.end_lane});
    for (int key = 0; key < patch.size(); ++key) {
      if (patch.column(key) == all) continue;
      for (int lane = patch.first_lane; lane < patch.end_lane; lane += kWidth)
        keep_if(lane_mask(patch.column(key) >> lane), scores[key] + lane);
    }
    return;
  }
  static_assert(kStreamedLanes <= 8 * sizeof(Bits));
  std::array<Bits, kStreamedTileKeys> lanes;
  for (int key = 0; key < round_up(patch.size(), kWidth); ++key)
    lanes[key] = key < patch.size() ? static_cast<Bits>(patch.column(key)) : 0;
  for_each_vector(patch, [&](int lane, int key) HWY_ATTR {
    const auto seen = hn::TestBit(hn::LoadU(kBits, &lanes[key]), hn::Set(kBits, Bits{1} << lane));
    keep_if(hn::RebindMask(kReals, seen), scores[lane] + key);
  });
}

/// Multiplies, so that a dropped NaN stays NaN and a mark stays a mark.
HWY_FLATTEN inline void drop(const Patch& patch, const Dropout& given, const uint32_t* streams,
                             const int32_t* slots, Matrix weights) {
  const Dropout dropout = given;
  const auto gain = std::bit_cast<Bits>(static_cast<Real>(dropout.gain));
  change_each(patch, weights, [=](Real weight, int lane, int key) HWY_ATTR {
    return weight * std::bit_cast<Real>(dropout.keeps(streams[lane], slots[key]) ? gain : Bits{0});
  });
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
