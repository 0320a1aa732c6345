#include "backends/cpu/scorer.h"

namespace maskfuse::cpu {
namespace {

constexpr int kLongestSum = 64;

}  // namespace

template <class Real>
Scorer<Real>::Scorer(const Problem& problem, const Kernels<Real>& kernels, Layout layout)
    : problem_(problem),
      kernels_(kernels),
      engine_(kernels.engine),
      layout_(layout),
      streams_(forward_layout(problem, kernels) == Layout::kLaneMajor),
      keys_(problem, problem.k, kernels,
            layout == Layout::kKeyMajor && engine_.numbers_in_word == 1),
      values_(problem, problem.v, kernels,
              layout == Layout::kKeyMajor && engine_.numbers_in_word == 1),
      options_(problem, kernels, layout),
      query_memory_(streams_ ? Scratch<Real>(kStreamedLanes, problem.head_size)
                             : Scratch<Real>(padded(problem.head_size), kBlockLanes)),
      staging_(std::max(most_keys(), kTileKeys), std::max(problem.head_size, problem.value_size)),
      scores_(layout == Layout::kKeyMajor
                  ? Scratch<Real>(kTileKeys, kBlockLanes)
                  : Scratch<Real>(kStreamedLanes, most_keys() + kWidestVector)),
      streamed_(streams_ && layout == Layout::kKeyMajor ? kWidestVector : 0,
                kTileKeys + kWidestVector),
      packed_weights_(engine_.numbers_in_word > 1 ? kTileKeys : 0, kBlockLanes) {}

template <class Real>
void Scorer<Real>::prefetch(const Block& block, const Tile& tile, int steps_per_line) {
  prefetcher_.push(values_.source(block, tile.keys), steps_per_line);
  prefetcher_.push(keys_.source(block, tile.keys), steps_per_line);
}

template <class Real>
void Scorer<Real>::prefetch(const Visit& visit, std::initializer_list<const ConstView*> by_query) {
  const Word lanes = visit.tiles->lanes();
  if (lanes == 0) return;
  prefetch(visit.block, (*visit.tiles)[0], 1);
  Block seeing = visit.block;
  seeing.queries.count = std::min(seeing.queries.count, static_cast<int>(std::bit_width(lanes)));
  for (const ConstView* array : by_query) prefetcher_.push(*array, seeing);
}

template <class Real>
void Scorer<Real>::start(const Visit& visit) {
  block_ = visit.block;
  tiles_ = visit.tiles;
  queries_ = {};
  prefetcher_.clear();
  if (layout_ == Layout::kKeyMajor) engine_.start();
}

template <class Real>
void Scorer<Real>::read_queries() {
  if (streams_) {
    queries_ =
        reals_of(kernels_, lane_rows(kernels_, problem_.q, block_, query_memory_), query_memory_);
  } else {
    pack_lanes(problem_.q, query_memory_);
    queries_ = query_memory_;
  }
  options_.start(block_);
}

template <class Real>
Patch Scorer<Real>::score(const Tile& tile, bool hide_idle_lanes, Matrix<Real> softcap_slope) {
  if (queries_.data == nullptr) read_queries();
  const Range lanes = kernels_.computed_lanes(layout_, block_, tile);
  Patch patch = {tile, layout_, lanes.begin, lanes.end};
  const bool hides = masks(tile, hide_idle_lanes ? ~Word{0} : tiles_->lanes());
  has_peaks_ = !streams_ && !hides && !options_.adjusts() && !hide_idle_lanes;
  if (has_peaks_) peaks_.fill(kHiddenScore);
  if (streams_) {
    stream(tile);
  } else {
    multiply_by_lanes(patch, keys(tile), queries_, scores_, has_peaks_ ? peaks_.data() : nullptr);
  }
  if (options_.adjusts()) options_.adjust(patch, softcap_slope, scores_, prefetcher_);
  if (hides) kernels_.hide(patch, scores_);
  return patch;
}

template <class Real>
void Scorer<Real>::weigh(const Patch& patch, Softmax<Real>& softmax, bool mark) {
  kernels_.update_softmax(patch, has_peaks_ ? peaks_.data() : nullptr, softmax, mark, scores_);
  drop(patch, scores_);
}

template <class Real>
void Scorer<Real>::stream(const Tile& tile) {
  const bool turns = layout_ == Layout::kKeyMajor;
  kernels_.stream_keys(queries_, streamable(keys(tile)), turns ? streamed_ : scores_);
  if (turns) kernels_.transpose(streamed_, block_.lanes(), tile.size(), scores_);
}

template <class Real>
Stream Scorer<Real>::streamable(const ConstRows& rows) {
  if (rows.has_whole_vectors(kernels_.width))
    return {rows, block_.kv_heads, block_.lanes() / block_.kv_heads};
  kernels_.widen(rows, staging_);
  return {rows_of(staging_, rows.count, round_up(rows.channels, kernels_.width)), 1,
          block_.lanes()};
}

template <class Real>
void Scorer<Real>::pack_lanes(const ConstView& array, Matrix<Real> columns) {
  const Range lanes = lane_range(tiles_->lanes(), engine_.tiling.width);
  engine_.pack_right_transposed(lane_rows(kernels_, array, block_, staging_).slice(lanes),
                                staging_.from(lanes.begin), columns.from(0, lanes.begin));
}

template <class Real>
void Scorer<Real>::multiply_by_lanes(const Patch& patch, const ConstRows& rows,
                                     ConstMatrix<Real> columns, Matrix<Real> result, Real* peaks) {
  const Left<Real> left = engine_.pack_left(rows, Over::kChannels, staging_);
  const int depth = engine_.words(rows.channels);
  // A sum's error grows with its length, and exp turns that into the weight's relative error.
  const int part = ceil_div(depth, ceil_div(depth, kLongestSum));
  for (int first = 0; first < depth; first += part) {
    engine_.multiply(
        {.a = left.from_word(first),
         .b = columns.from(first, patch.first_lane),
         .c = result.from(0, patch.first_lane),
         .rows = rows.count,
         .columns = patch.end_lane - patch.first_lane,
         .depth = std::min(part, depth - first),
         .add = first > 0,
         .peaks = peaks != nullptr && first + part >= depth ? peaks + patch.first_lane : nullptr},
        prefetcher_);
  }
}

template <class Real>
void Scorer<Real>::sum_over_keys(const Patch& patch, ConstRows rows, Matrix<Real> weights,
                                 bool marked, Matrix<Real> sums, bool add, const Real* rescale) {
  const bool checks = marked && may_hide(patch);
  if (checks) rows = non_finite_.set_aside(kernels_, rows);
  const bool has_more_terms = checks && !non_finite_.empty();
  const int lanes = patch.end_lane - patch.first_lane;
  weights = weights.from(0, patch.first_lane);
  sums = sums.from(0, patch.first_lane);
  engine_.multiply({.a = engine_.pack_left(rows, Over::kRows, staging_),
                    .b = engine_.pack_right(rows_of(weights, patch.size(), lanes),
                                            has_more_terms ? packed_weights_ : weights),
                    .c = sums,
                    .rows = rows.channels,
                    .columns = lanes,
                    .depth = engine_.words(rows.count),
                    .add = add,
                    .rescale = rescale == nullptr ? nullptr : rescale + patch.first_lane},
                   prefetcher_);
  if (!has_more_terms) return;
  non_finite_.add_terms(
      lanes, [&](int lane, int key) { return weights[key][lane]; },
      [&](int lane, int channel) -> Real& { return sums[channel][lane]; });
}

template class Scorer<float>;
template class Scorer<double>;

}  // namespace maskfuse::cpu
