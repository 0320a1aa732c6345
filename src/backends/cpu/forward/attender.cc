#include "backends/cpu/forward/attender.h"

#include <algorithm>
#include <limits>

namespace maskfuse::cpu {

template <class Real>
Attender<Real>::Attender(const Problem& problem, const Kernels<Real>& kernels, Layout layout)
    : problem_(problem),
      kernels_(kernels),
      layout_(layout),
      scorer_(problem, kernels, layout),
      sums_(layout == Layout::kKeyMajor ? Scratch<Real>(problem.value_size, kBlockLanes)
                                        : Scratch<Real>(kStreamedLanes, problem.value_size)) {}

template <class Real>
void Attender<Real>::attend(Range tiles, Partial<Real>& result) {
  const TileList& list = scorer_.tiles();
  result.lanes = list.lanes();
  if (result.lanes == 0) return;

  if (layout_ == Layout::kLaneMajor) {
    start_softmax(result.softmax);
    for (int t = tiles.begin; t < tiles.end; ++t)
      add_values_by_lane(list[t], result, t == tiles.begin);
    return;
  }

  // Hidden values are nearly always finite, and if one is not, it shows in the sums.
  const bool hid = sum_values_by_key(tiles, false, result);
  const Range lanes = lane_range(list.lanes(), 1);
  if (hid &&
      !kernels_.all_finite(rows_of(result.sums.from(lanes.begin), lanes.size(), result.channels)))
    sum_values_by_key(tiles, true, result);
}

template <class Real>
void Attender<Real>::start_softmax(Softmax<Real>& softmax) const {
  softmax.unit = scorer_.unit();
  softmax.peak.fill(std::numeric_limits<Real>::lowest());  // Finite, to avoid inf − inf.
  softmax.total.fill(0);
}

/// sums[channel][lane] = Σ values[key][channel] · weights[key][lane], and then the transpose. Says
/// whether any pair may have been hidden.
template <class Real>
bool Attender<Real>::sum_values_by_key(Range tiles, bool guarded, Partial<Real>& result) {
  const TileList& list = scorer_.tiles();
  start_softmax(result.softmax);
  if (!list.has_all_vectors(tiles.begin, kernels_.engine.tiling.width))
    std::fill(sums_[0], sums_[problem_.value_size], 0);
  bool hid = false;
  for (int t = tiles.begin; t < tiles.end; ++t) {
    const Tile tile = list[t];
    if (t + 1 < tiles.end) scorer_.prefetch(list[t + 1]);
    const Patch patch = scorer_.score(tile);
    scorer_.weigh(patch, result.softmax, guarded);
    scorer_.sum_over_keys(patch, scorer_.values(tile), scorer_.scores(), guarded, sums_,
                          t > tiles.begin, result.softmax.rescale.data());
    hid = hid || scorer_.may_hide(tile);
  }
  const Range lanes = lane_range(list.lanes(), kernels_.width);
  kernels_.transpose(sums_.from(0, lanes.begin), result.channels, lanes.size(),
                     result.sums.from(lanes.begin));
  return hid;
}

/// sums[lane][channel] += Σ weights[lane][key] · values[key][channel]
template <class Real>
void Attender<Real>::add_values_by_lane(const Tile& tile, Partial<Real>& result, bool is_first) {
  const Patch patch = scorer_.score(tile);
  const Stream values = scorer_.streamable(scorer_.values(tile));
  const int lanes = patch.end_lane;
  const Matrix<Real> sums = is_first ? result.sums : sums_;
  const bool may_hide = scorer_.may_hide(tile);
  scorer_.weigh(patch, result.softmax, may_hide);
  kernels_.stream_values(scorer_.scores(), values, sums);
  // Here the sums are fewer than the values, so it is they that are checked.
  if (may_hide && !kernels_.all_finite(rows_of(sums, lanes, result.channels)))
    stream_with_care(values, sums);
  for (int lane = 0; lane < lanes && !is_first; ++lane)
    kernels_.blend(result.sums[lane], result.softmax.rescale[lane], sums[lane], 1, result.channels);
}

/// Sums again, so that NaN and infinity reach only the lanes that see them.
template <class Real>
void Attender<Real>::stream_with_care(const Stream& values, Matrix<Real> sums) {
  for (int head = 0; head < values.heads; ++head) {
    const Matrix<Real> weights = scorer_.scores().from(head * values.lanes);
    const Matrix<Real> own = sums.from(head * values.lanes);
    kernels_.stream_values(
        weights, {non_finite_.set_aside(kernels_, values.head(head)), 1, values.lanes}, own);
    non_finite_.add_terms(
        values.lanes, [&](int lane, int key) { return weights[lane][key]; },
        [&](int lane, int channel) -> Real& { return own[lane][channel]; });
  }
}

template class Attender<float>;
template class Attender<double>;

}  // namespace maskfuse::cpu
