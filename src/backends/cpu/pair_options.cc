#include "backends/cpu/pair_options.h"

#include <numeric>

#include "core/elements.h"

namespace maskfuse::cpu {

template <class Real>
PairOptions<Real>::PairOptions(const Problem& problem, const Kernels<Real>& kernels, Layout layout)
    : scoring_(problem.scoring),
      places_(problem.places ? problem.places->view() : PlacesView()),
      kernels_(kernels),
      // Softmax applies a plain positive scale for free, if it is far from the float's limits.
      adjusts_(!scoring_.only_scales() || scoring_.scale < 1e-20 || scoring_.scale > 1e20),
      bias_by_lane_(scoring_.has_bias() ? kBlockLanes : 0,
                    kernels.tiling(layout).most_keys + kWidestVector),
      bias_by_key_(scoring_.has_bias() ? kTileKeys : 0, kBlockLanes) {}

template <class Real>
void PairOptions<Real>::start(const Block& block) {
  block_ = block;
  if (scoring_.has_alibi()) {
    block.for_each_head([&](int64_t head, int lane) {
      std::fill_n(&alibi_slopes_[lane], block.queries.count,
                  static_cast<Real>(get(scoring_.alibi, head)));
    });
    block.for_each_lane([&](int lane, int64_t, int64_t query) {
      positions_[lane] = places_.query_positions(block.sample, query);
    });
  }
  if (scoring_.dropout.active()) {
    block.for_each_lane([&](int lane, int64_t head, int64_t query) {
      streams_[lane] = scoring_.dropout.row_stream(block.sample, head,
                                                   places_.whole_queries(block.sample, query));
    });
  }
}

template <class Real>
const int32_t* PairOptions<Real>::number_keys(const Patch& patch, Numbering number) {
  const Indices keys = patch.keys;
  if (keys.list == nullptr && number.table == nullptr) {
    std::iota(key_numbers_.begin(), key_numbers_.begin() + keys.count, number(0, keys.first));
  } else {
    for (int i = 0; i < keys.count; ++i) key_numbers_[i] = number(block_.sample, keys[i]);
  }
  std::fill(key_numbers_.begin() + keys.count, key_numbers_.begin() + padded(keys.count), 0);
  return key_numbers_.data();
}

template <class Real>
void PairOptions<Real>::adjust(const Patch& patch, Matrix<Real> softcap_slope, Matrix<Real> scores,
                               Prefetcher& prefetcher) {
  ScoreRule<Real> rule = {.scale = static_cast<Real>(scoring_.scale),
                          .softcap = static_cast<Real>(scoring_.softcap),
                          .softcap_slope = softcap_slope};
  if (scoring_.has_bias()) rule.bias = read_bias(patch, prefetcher);
  if (scoring_.has_alibi()) {
    rule.alibi_slopes = alibi_slopes_.data();
    rule.positions = positions_.data();
    rule.key_positions = number_keys(patch, places_.key_positions);
  }
  kernels_.adjust(patch, rule, scores);
}

template <class Real>
void PairOptions<Real>::drop(const Patch& patch, Matrix<Real> weights) {
  if (!scoring_.dropout.active()) return;
  kernels_.drop(patch, scoring_.dropout, streams_.data(), number_keys(patch, places_.whole_keys),
                weights);
}

/// A row for each lane of the patch.
template <class Real>
ConstRows PairOptions<Real>::bias_by_lane(const Patch& patch, Prefetcher& prefetcher) {
  const ConstView& bias = scoring_.bias;
  const Range lanes = {patch.first_lane, patch.end_lane};
  if (patch.keys.list == nullptr) {
    const Range keys = patch.keys.extent();
    if (patch.layout == Layout::kKeyMajor && bias.strides[2] != 0) {
      // The next tile most likely starts where this one ends.
      prefetcher.push(block_.rows(bias, block_.first_head).columns(keys.end - 1, keys.size()));
    }
    return lane_rows(kernels_, bias, block_, keys, bias_by_lane_).slice(lanes);
  }
  block_.for_each_head([&](int64_t head, int first_lane) {
    const Range own = {std::max(lanes.begin - first_lane, 0), lanes.end - first_lane};
    if (own.end <= 0 || own.begin >= block_.queries.count) return;
    const ConstRows rows = block_.rows(bias, head).slice(own);
    patch.keys.for_each_run([&](int at, Range keys) {
      kernels_.widen(rows.columns(keys.begin, keys.size()),
                     bias_by_lane_.from(first_lane + own.begin, at));
    });
  });
  return rows_of(bias_by_lane_, block_.lanes(), patch.keys.count).slice(lanes);
}

/// In the layout of the scores.
template <class Real>
ConstMatrix<Real> PairOptions<Real>::read_bias(const Patch& patch, Prefetcher& prefetcher) {
  const ConstRows rows = bias_by_lane(patch, prefetcher);
  const ConstMatrix<Real> reals = reals_of(kernels_, rows, bias_by_lane_.from(patch.first_lane));
  if (patch.layout == Layout::kLaneMajor) return reals;
  kernels_.transpose(reals, rows.count, rows.channels, bias_by_key_.from(0, patch.first_lane));
  return bias_by_key_;
}

template class PairOptions<float>;
template class PairOptions<double>;

}  // namespace maskfuse::cpu
