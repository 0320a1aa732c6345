#include "backends/cpu/scorer.h"

#include "backends/cpu/tiles/partition.h"

namespace maskfuse::cpu {
namespace {

constexpr int kLongestSum = 64;

}  // namespace

Layout forward_layout(const Problem& problem, const Kernels& kernels) {
  const int most = kernels.pairs_up(problem.q.dtype) ? kernels.width / 2 : 3 * kernels.width / 4;
  return most_lanes(problem) <= most ? Layout::kLaneMajor : Layout::kKeyMajor;
}

Scorer::Scorer(const Problem& problem, const Kernels& kernels, Layout layout)
    : problem_(problem),
      kernels_(kernels),
      layout_(layout),
      streams_(forward_layout(problem, kernels) == Layout::kLaneMajor),
      operands_(kernels, kernels.pairs_up(problem.q.dtype) && layout == Layout::kKeyMajor),
      keys_(problem, problem.k, kernels, layout == Layout::kKeyMajor && !operands_.paired()),
      values_(problem, problem.v, kernels, layout == Layout::kKeyMajor && !operands_.paired()),
      options_(problem, kernels, layout),
      query_memory_(streams_ ? Scratch(kWidestVector, problem.head_size)
                             : Scratch(padded(problem.head_size), kBlockLanes)),
      staging_(most_keys(), std::max(problem.head_size, problem.value_size)),
      scores_(layout == Layout::kKeyMajor ? Scratch(kTileKeys, kBlockLanes)
                                          : Scratch(kWidestVector, most_keys())),
      streamed_(streams_ && layout == Layout::kKeyMajor ? kWidestVector : 0, kTileKeys) {}

void Scorer::prefetch(const Block& block, const Tile& tile) {
  prefetcher_.push(values_.source(block, tile.keys));
  prefetcher_.push(keys_.source(block, tile.keys));
}

void Scorer::prefetch(const Visit& visit, std::initializer_list<const ConstView*> by_query) {
  const Word lanes = visit.tiles->lanes();
  if (lanes == 0) return;
  prefetch(visit.block, (*visit.tiles)[0]);
  Block seeing = visit.block;
  seeing.queries.count = std::min(seeing.queries.count, static_cast<int>(std::bit_width(lanes)));
  for (const ConstView* array : by_query) prefetcher_.push(*array, seeing);
}

void Scorer::start(const Visit& visit) {
  block_ = visit.block;
  tiles_ = visit.tiles;
  queries_ = {};
  prefetcher_.clear();
}

void Scorer::read_queries() {
  if (streams_) {
    queries_ = operands_.floats(operands_.lanes(problem_.q, block_, query_memory_), query_memory_,
                                kernels_.width);
  } else {
    operands_.transpose_lanes(operands_.lanes(problem_.q, block_, staging_), tiles_->lanes(),
                              staging_, query_memory_);
    queries_ = query_memory_;
  }
  options_.start(block_);
}

Patch Scorer::score(const Tile& tile, bool hide_idle_lanes, Matrix softcap_slope) {
  if (queries_.data == nullptr) read_queries();
  const Range lanes = kernels_.computed_lanes(layout_, block_, tile);
  Patch patch = {tile, layout_, lanes.begin, lanes.end};
  const bool hides = masks(tile, hide_idle_lanes ? ~Word{0} : tiles_->lanes());
  if (streams_) {
    stream(tile);
  } else {
    float* peaks = nullptr;
    if (!hides && !options_.adjusts() && !hide_idle_lanes) {
      peaks_.fill(kHiddenScore);
      patch.peaks = peaks = peaks_.data();
    }
    multiply_by_lanes(patch, keys(tile), queries_, scores_, peaks);
  }
  if (options_.adjusts()) options_.adjust(patch, softcap_slope, scores_, prefetcher_);
  if (hides) kernels_.hide(patch, scores_);
  return patch;
}

void Scorer::stream(const Tile& tile) {
  const bool turns = layout_ == Layout::kKeyMajor;
  kernels_.stream_keys(queries_, block_.lanes(), streamable(keys(tile), staging_),
                       turns ? streamed_ : scores_);
  if (turns) kernels_.transpose(streamed_, block_.lanes(), tile.size(), scores_);
}

ConstRows Scorer::streamable(const ConstRows& rows, Matrix scratch) const {
  if (rows.has_whole_vectors(kernels_.width)) return rows;
  kernels_.widen(rows, scratch);
  return rows_of(scratch, rows.count, round_up(rows.channels, kernels_.width));
}

void Scorer::multiply_by_lanes(const Patch& patch, const ConstRows& rows, ConstMatrix columns,
                               Matrix result, float* peaks) {
  const bool is_listed = operands_.follows_list(rows);
  const ConstMatrix words = is_listed ? matrix_of(rows) : operands_.by_channel(rows, staging_);
  const int depth = operands_.words(rows.channels);
  // A sum's error grows with its length, and exp turns that into the weight's relative error.
  const int part = ceil_div(depth, ceil_div(depth, kLongestSum));
  for (int first = 0; first < depth; first += part) {
    kernels_.multiply(
        {.a = words.from(0, first),
         .a_list = is_listed ? rows.list : nullptr,
         .b = columns.from(first, patch.first_lane),
         .c = result.from(0, patch.first_lane),
         .rows = rows.count,
         .columns = patch.end_lane - patch.first_lane,
         .depth = std::min(part, depth - first),
         .add = first > 0,
         .peaks = peaks != nullptr && first + part >= depth ? peaks + patch.first_lane : nullptr,
         .paired = operands_.paired()},
        prefetcher_);
  }
}

Scorer::KeyOperand Scorer::key_operand(const ConstRows& rows, const Tile& tile, bool checked) {
  const auto evenly_spaced = [&] {
    return rows_of(operands_.by_row(rows, staging_), operands_.words(rows.count), rows.channels);
  };
  const ConstRows words = operands_.follows_list(rows) ? rows : evenly_spaced();
  if (!checked || !may_hide(tile) || kernels_.all_finite(words, operands_.paired()))
    return {words, false};
  return {words.list == nullptr ? words : evenly_spaced(), true};
}

void Scorer::sum_over_keys(const Patch& patch, const KeyOperand& operand, Matrix weights,
                           Matrix sums, bool add, const float* rescale) {
  const Matrix own = weights.from(0, patch.first_lane);
  const int lanes = patch.end_lane - patch.first_lane;
  kernels_.multiply({.a = matrix_of(operand.words),
                     .a_list = operand.words.list,
                     .a_transposed = true,
                     .b = operands_.by_row(rows_of(own, patch.size(), lanes), own),
                     .c = sums.from(0, patch.first_lane),
                     .rows = operand.words.channels,
                     .columns = lanes,
                     .depth = operand.words.count,
                     .add = add,
                     .rescale = rescale == nullptr ? nullptr : rescale + patch.first_lane,
                     .paired = operands_.paired(),
                     .guard = operand.needs_guard ? Guard::kMarksInB : Guard::kNone},
                    prefetcher_);
}

}  // namespace maskfuse::cpu
