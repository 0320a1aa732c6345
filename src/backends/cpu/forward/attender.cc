#include "backends/cpu/forward/attender.h"

#include <algorithm>
#include <limits>

namespace maskfuse::cpu {

Attender::Attender(const Problem& problem, const Kernels& kernels, Layout layout)
    : problem_(problem),
      kernels_(kernels),
      layout_(layout),
      scorer_(problem, kernels, layout),
      values_(layout == Layout::kLaneMajor ? scorer_.most_keys() : 0, problem.value_size),
      sums_(layout == Layout::kKeyMajor ? Scratch(problem.value_size, kBlockLanes)
                                        : Scratch(kWidestVector, problem.value_size)) {}

void Attender::attend(Range tiles, Partial& result) {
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
  if (hid && !kernels_.all_finite(
                 rows_of(result.sums.from(lanes.begin), lanes.size(), result.channels), false))
    sum_values_by_key(tiles, true, result);
}

void Attender::start_softmax(Softmax& softmax) const {
  softmax.unit = scorer_.unit();
  softmax.peak.fill(std::numeric_limits<float>::lowest());  // Finite, to avoid inf − inf.
  softmax.total.fill(0);
}

/// sums[channel][lane] = Σ values[key][channel] · weights[key][lane], and then the transpose. Says
/// whether any pair may have been hidden.
bool Attender::sum_values_by_key(Range tiles, bool guarded, Partial& result) {
  const TileList& list = scorer_.tiles();
  const Matrix weights = scorer_.scores();
  start_softmax(result.softmax);
  if (!list.has_all_vectors(tiles.begin, kernels_.width))
    std::fill(sums_[0], sums_[problem_.value_size], 0.0F);
  bool hid = false;
  for (int t = tiles.begin; t < tiles.end; ++t) {
    const Tile tile = list[t];
    if (t + 1 < tiles.end) scorer_.prefetch(list[t + 1]);
    const Patch patch = scorer_.score(tile);
    const Scorer::KeyOperand values = scorer_.key_operand(scorer_.values(tile), tile, guarded);
    kernels_.update_softmax(patch, result.softmax, values.needs_guard, weights);
    scorer_.drop(patch, weights);
    scorer_.sum_over_keys(patch, values, weights, sums_, t > tiles.begin,
                          result.softmax.rescale.data());
    hid = hid || scorer_.may_hide(tile);
  }
  const Range lanes = lane_range(list.lanes(), kernels_.width);
  kernels_.transpose(sums_.from(0, lanes.begin), result.channels, lanes.size(),
                     result.sums.from(lanes.begin));
  return hid;
}

/// sums[lane][channel] += Σ weights[lane][key] · values[key][channel]
void Attender::add_values_by_lane(const Tile& tile, Partial& result, bool is_first) {
  const Patch patch = scorer_.score(tile);
  const ConstRows rows = scorer_.streamable(scorer_.values(tile), values_);
  const int lanes = patch.end_lane;
  const Matrix sums = is_first ? result.sums : sums_;
  const bool may_hide = scorer_.may_hide(tile);
  kernels_.update_softmax(patch, result.softmax, may_hide, scorer_.scores());
  scorer_.drop(patch, scorer_.scores());
  kernels_.stream_values(scorer_.scores(), lanes, rows, sums);
  // Here the sums are fewer than the values, so it is they that are checked.
  if (may_hide && !kernels_.all_finite(rows_of(sums, lanes, rows.channels), false)) {
    const ConstMatrix floats = scorer_.operands().floats(rows, values_);
    for (int first = 0; first < rows.count; first += band_size(rows)) {
      kernels_.multiply({.a = scorer_.scores().from(0, first),
                         .b = floats.from(first),
                         .c = sums,
                         .rows = lanes,
                         .columns = rows.channels,
                         .depth = std::min(band_size(rows), rows.count - first),
                         .add = first > 0,
                         .guard = Guard::kMarksInA},
                        scorer_.prefetcher());
    }
  }
  for (int lane = 0; lane < lanes && !is_first; ++lane) {
    kernels_.blend(result.sums[lane], result.softmax.rescale[lane], sums[lane], 1, rows.channels);
  }
}

}  // namespace maskfuse::cpu
