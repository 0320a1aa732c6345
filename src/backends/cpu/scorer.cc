#include "backends/cpu/scorer.h"

#include "core/elements.h"

namespace maskfuse::cpu {
namespace {

constexpr int kLongestSum = 64;

/// Softmax applies a plain positive scale for free, as long as it is far from the float's limits.
bool needs_adjusting(const Problem& problem) {
  return !problem.scoring.only_scales() || problem.scoring.scale < 1e-20 ||
         problem.scoring.scale > 1e20;
}

}  // namespace

Scorer::Scorer(const Problem& problem, const Kernels& kernels, Layout layout)
    : problem_(problem),
      kernels_(kernels),
      layout_(layout),
      operands_(kernels, kernels.pairs_up(problem.q.dtype) && layout == Layout::kKeyMajor),
      keys_(problem, problem.k, kernels, layout == Layout::kKeyMajor && !operands_.paired()),
      values_(problem, problem.v, kernels, layout == Layout::kKeyMajor && !operands_.paired()),
      adjusts_(needs_adjusting(problem)),
      query_memory_(layout == Layout::kKeyMajor ? Scratch(padded(problem.head_size), kBlockLanes)
                                                : Scratch(kBlockLanes, problem.head_size)),
      staging_(std::max(most_keys(), kBlockLanes),
               std::max({problem.head_size, problem.value_size,
                         int64_t{problem.scoring.has_bias() ? most_keys() : 0}})),
      scores_(layout == Layout::kKeyMajor ? Scratch(kTileKeys, kBlockLanes)
                                          : Scratch(kWidestVector, most_keys())),
      bias_(problem.scoring.has_bias() ? kTileKeys : 0, kBlockLanes) {}

void Scorer::prefetch(const Visit& visit, std::initializer_list<const ConstView*> by_query) {
  const Word lanes = visit.tiles->lanes();
  if (lanes == 0) return;
  prefetch(visit.block, visit.tiles->tiles().front());
  Block seeing = visit.block;
  seeing.queries = std::min(seeing.queries, static_cast<int>(std::bit_width(lanes)));
  for (const ConstView* array : by_query) prefetcher_.push(*array, seeing);
}

void Scorer::start(const Visit& visit) {
  const Block& block = block_ = visit.block;
  tiles_ = visit.tiles;
  if (layout_ == Layout::kKeyMajor) {
    operands_.transpose_lanes(operands_.lanes(problem_.q, block, staging_), tiles_->lanes(),
                              staging_, query_memory_);
    queries_ = query_memory_;
  } else {
    queries_ = operands_.floats(operands_.lanes(problem_.q, block, query_memory_), query_memory_,
                                kernels_.width);
  }
  if (problem_.scoring.has_alibi()) {
    block.for_each_lane([&](int lane, int64_t head, int64_t query) {
      alibi_slopes_[lane] = query == block.first_query
                                ? static_cast<float>(get(problem_.scoring.alibi, head))
                                : alibi_slopes_[lane - 1];
      positions_[lane] = static_cast<int32_t>(query + problem_.offset(block.sample));
    });
  }
  if (problem_.scoring.dropout.active()) {
    block.for_each_lane([&](int lane, int64_t head, int64_t query) {
      streams_[lane] = problem_.scoring.dropout.row_stream(block.sample, head, query);
    });
  }
}

Patch Scorer::score(const Tile& tile, bool hide_idle_lanes, Matrix softcap_slope) {
  const Range lanes = layout_ == Layout::kKeyMajor ? lane_range(tile.lanes, kernels_.width)
                                                   : Range{0, block_.lanes()};
  Patch patch = {layout_, tile, lanes.begin, lanes.end, tile.lanes, tiles_->columns(tile)};
  const Word must_be_right =
      range_word(lanes.begin, lanes.end, 0) & (hide_idle_lanes ? ~Word{0} : tiles_->lanes());
  const bool hides = patch.columns != nullptr || tile.lanes != must_be_right;
  if (layout_ == Layout::kKeyMajor) {
    float* peaks = nullptr;
    if (!hides && !adjusts_ && !hide_idle_lanes) {
      peaks_.fill(kHiddenScore);
      patch.peaks = peaks = peaks_.data();
    }
    multiply_by_lanes(patch, keys(tile), queries_, scores_, peaks);
  } else {
    kernels_.stream_keys(queries_, block_.lanes(), streamable(keys(tile), staging_), scores_);
  }
  if (adjusts_) {
    kernels_.adjust(patch,
                    {.scale = static_cast<float>(problem_.scoring.scale),
                     .softcap = static_cast<float>(problem_.scoring.softcap),
                     .bias = read_bias(patch),
                     .alibi_slopes = problem_.scoring.has_alibi() ? alibi_slopes_.data() : nullptr,
                     .positions = positions_.data(),
                     .softcap_slope = softcap_slope},
                    scores_);
  }
  if (hides) kernels_.hide(patch, scores_);
  return patch;
}

ConstRows Scorer::streamable(const ConstRows& rows, Matrix scratch) const {
  if (rows.has_whole_vectors(kernels_.width)) return rows;
  kernels_.widen(rows, scratch);
  return rows_of(scratch, rows.count, round_up(rows.channels, kernels_.width));
}

void Scorer::multiply_by_lanes(const Patch& patch, const ConstRows& rows, ConstMatrix columns,
                               Matrix result, float* peaks) {
  const ConstMatrix words = operands_.by_channel(rows, staging_);
  const int depth = operands_.words(rows.channels);
  // A sum's error grows with its length, and exp turns that into the weight's relative error.
  const int part = ceil_div(depth, ceil_div(depth, kLongestSum));
  for (int first = 0; first < depth; first += part) {
    kernels_.multiply(
        {.a = words.from(0, first),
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
  const ConstMatrix words = operands_.by_row(rows, staging_);
  const int depth = operands_.words(rows.count);
  return {words, rows.channels,
          checked && may_hide(tile) &&
              !kernels_.all_finite(words, depth, rows.channels, operands_.paired())};
}

void Scorer::sum_over_keys(const Patch& patch, const KeyOperand& operand, Matrix weights,
                           Matrix sums, bool add, const float* rescale) {
  const Matrix own = weights.from(0, patch.first_lane);
  const int lanes = patch.end_lane - patch.first_lane;
  kernels_.multiply({.a = operand.words,
                     .a_transposed = true,
                     .b = operands_.by_row(rows_of(own, patch.keys.size(), lanes), own),
                     .c = sums.from(0, patch.first_lane),
                     .rows = operand.channels,
                     .columns = lanes,
                     .depth = operands_.words(patch.keys.size()),
                     .add = add,
                     .rescale = rescale == nullptr ? nullptr : rescale + patch.first_lane,
                     .paired = operands_.paired(),
                     .guard = operand.needs_guard ? Guard::kMarksInB : Guard::kNone},
                    prefetcher_);
}

/// In the layout of the scores.
ConstMatrix Scorer::read_bias(const Patch& patch) {
  if (!problem_.scoring.has_bias()) return {};
  const ConstView& bias = problem_.scoring.bias;
  const ConstRows all = operands_.lanes(block_, staging_, bias.strides[1], [&](int64_t head) {
    return window_of(bias, block_.sample, head, block_.first_query, block_.queries,
                     patch.keys.begin, patch.keys.size());
  });
  if (layout_ == Layout::kLaneMajor) return operands_.floats(all, staging_, kernels_.width);

  if (bias.strides[2] != 0) {  // The next tile most likely starts where this one ends.
    ConstRows next = all;
    next.data = bias.at(block_.sample, block_.first_head, block_.first_query, patch.keys.end - 1);
    prefetcher_.push(next);
  }
  const ConstRows rows = slice(all, {patch.first_lane, patch.end_lane});
  kernels_.transpose(operands_.floats(rows, staging_.from(patch.first_lane), kernels_.width),
                     rows.count, rows.channels, bias_.from(0, patch.first_lane));
  return bias_;
}

}  // namespace maskfuse::cpu
