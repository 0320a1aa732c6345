// With S the scores, P their softmax and W the weights after dropout, each tile adds
//
//   d_v += Wᵀ · d_out     dS = P ∘ (dropout(d_out · vᵀ) − baseline)
//   d_k += dSᵀ · q        d_q += dS · k
#include "backends/cpu/backward/differentiator.h"

#include <utility>

#include "backends/cpu/forward/partial.h"

namespace maskfuse::cpu {
namespace {

float read_float(const ConstView& array, int64_t sample, int64_t head, int64_t query) {
  return *static_cast<const float*>(array.at(sample, head, query));
}

}  // namespace

Differentiator::Differentiator(const BackwardCall& call)
    : problem_(call.problem),
      kernels_(call.kernels),
      upstream_(call.upstream),
      gradients_(call.gradients),
      normalisers_(call.normalisers),
      scorer_(problem_, kernels_, Layout::kKeyMajor),
      queries_{Scratch(kBlockLanes, problem_.head_size)},
      d_outs_{Scratch(kBlockLanes, problem_.value_size)},
      d_outs_by_channel_(padded(problem_.value_size), kBlockLanes),
      d_queries_by_channel_(problem_.head_size, kBlockLanes),
      d_scores_(kTileKeys, kBlockLanes),
      softcap_slope_(problem_.scoring.has_softcap() ? kTileKeys : 0, kBlockLanes),
      staging_(std::max(kTileKeys, kBlockLanes),
               std::max({problem_.head_size, problem_.value_size,
                         int64_t{gradients_.d_bias ? kTileKeys : 0}})),
      paired_(kTileKeys, kBlockLanes / 2) {}

void Differentiator::start(const Visit& visit) {
  block_ = visit.block;
  scorer_.start(visit);
}

void Differentiator::run(const Wanted& wanted) {
  const TileList& list = scorer_.tiles();
  const bool only_keys = !wanted.d_q && !wanted.d_bias;
  sighted_ = problem_.scoring.has_bias() ? 0 : list.lanes();
  bool has_rows = false;
  for (int t = 0; t < list.size(); ++t) {
    const Tile tile = only_keys ? list[t].within(wanted.key_sums->keys()) : list[t];
    if (tile.size() == 0) continue;
    if (!std::exchange(has_rows, true)) read_rows(wanted);
    if (t + 1 < list.size()) scorer_.prefetch(list[t + 1]);
    const Patch patch = differentiate(tile, wanted);
    if (wanted.key_sums != nullptr) {
      const KeySums::Target target = wanted.key_sums->open(tile.keys);
      scorer_.drop(patch, scorer_.scores());
      add_to_keys(patch, scorer_.scores(), d_outs_, problem_.value_size, target.d_v, target);
      add_to_keys(patch, d_scores_, queries_, problem_.head_size, target.d_k, target);
    }
    if (wanted.d_q) {
      scorer_.sum_over_keys(patch, scorer_.key_operand(scorer_.keys(tile), tile), d_scores_,
                            d_queries_by_channel_, t > 0);
    }
    if (wanted.d_bias) add_to_bias(patch);
  }
  if (wanted.d_q) write_queries(list.lanes());
  if (wanted.sink_terms != nullptr) write_sink_terms(sighted_, wanted.sink_terms);
}

void Differentiator::read_rows(const Wanted& wanted) {
  const Block& block = block_;
  const TileList& tiles = scorer_.tiles();
  const Operands& operands = scorer_.operands();
  const Range lanes = lane_range(tiles.lanes(), 1);

  const auto floats = [&](const ConstView& array, Matrix scratch) {
    return operands.floats(operands.lanes(array, block, scratch).slice(lanes),
                           scratch.from(lanes.begin), kernels_.width);
  };
  kernels_.dot_rows(floats(upstream_.d_out, d_outs_.memory), floats(upstream_.out, staging_),
                    lanes.size(), static_cast<int>(problem_.value_size),
                    &softmax_.baseline[lanes.begin]);
  softmax_.unit = scorer_.unit();
  block.for_each_lane([&](int lane, int64_t head, int64_t query) {
    const Normalisers::Row row = normalisers_.row(block.sample, head, query);
    softmax_.peak[lane] = row.peak;
    softmax_.offset[lane] = row.offset;
    if (upstream_.d_lse)
      softmax_.baseline[lane] -= read_float(*upstream_.d_lse, block.sample, head, query);
  });

  operands.transpose_lanes(operands.lanes(upstream_.d_out, block, staging_), tiles.lanes(),
                           staging_, d_outs_by_channel_);
  if (wanted.key_sums != nullptr) {
    read_operand(problem_.q, lane_range(tiles.lanes(), operands.paired() ? 2 : 1), queries_);
    read_operand(upstream_.d_out, lane_range(tiles.lanes(), operands.paired() ? 2 : 1), d_outs_);
  }
  if (wanted.d_q && !tiles.has_all_vectors(0, kernels_.width))
    std::fill(d_queries_by_channel_[0], d_queries_by_channel_[problem_.head_size], 0.0F);
}

/// Always a copy: every tile reads it many times, so it should be aligned and contiguous.
void Differentiator::read_operand(const ConstView& array, Range lanes, LaneOperand& operand) {
  const Operands& operands = scorer_.operands();
  const ConstRows rows = operands.lanes(array, block_, staging_).slice(lanes);
  const Matrix words = operand.memory.from(operands.words(lanes.begin));
  (operands.paired() ? kernels_.pair_rows : kernels_.widen)(rows, words);
  operand.finite = kernels_.all_finite(
      rows_of(words, operands.words(rows.count), round_up(rows.channels, kernels_.width)),
      operands.paired());
}

/// Leaves P in the scorer's scores, and in d_scores_ the gradient of q·k, or of the bias if wanted.
Patch Differentiator::differentiate(const Tile& tile, const Wanted& wanted) {
  const Matrix slope =
      problem_.scoring.has_softcap() && !wanted.d_bias ? Matrix(softcap_slope_) : Matrix();
  const Patch patch = scorer_.score(tile, true, slope);
  if (wanted.sink_terms != nullptr && problem_.scoring.has_bias()) {
    for (Word unsure = tile.lanes & ~sighted_; unsure != 0; unsure &= unsure - 1) {
      const int lane = std::countr_zero(unsure);
      for (int key = 0; key < tile.size(); ++key)
        sighted_ |= Word{scorer_.scores()[key][lane] != kHiddenScore} << lane;
    }
  }
  scorer_.multiply_by_lanes(patch, scorer_.values(tile), d_outs_by_channel_, d_scores_);
  scorer_.drop(patch, d_scores_);
  kernels_.differentiate_softmax(patch, softmax_,
                                 wanted.d_bias ? 1.0F : static_cast<float>(problem_.scoring.scale),
                                 slope, scorer_.scores(), d_scores_);
  return patch;
}

/// sums[key][channel] += Σ factors[key][lane] · operand[lane][channel]
void Differentiator::add_to_keys(const Patch& patch, Matrix factors, const LaneOperand& operand,
                                 int64_t channels, Matrix sums, const KeySums::Target& target) {
  const Operands& operands = scorer_.operands();
  const Range lanes = lane_range(patch.lanes, operands.paired() ? 2 : 1);
  const ConstRows rows =
      rows_of(factors.from(0, patch.first_lane), patch.size(), patch.end_lane - patch.first_lane);
  kernels_.multiply({.a = operands.by_channel(rows, paired_)
                              .from(0, operands.words(lanes.begin - patch.first_lane)),
                     .b = operand.memory.from(operands.words(lanes.begin)),
                     .c = sums,
                     .c_list = target.list,
                     .rows = patch.size(),
                     .columns = static_cast<int>(channels),
                     .depth = operands.words(lanes.size()),
                     .add = target.add,
                     .paired = operands.paired(),
                     .guard = operand.finite ? Guard::kNone : Guard::kMarksInA},
                    scorer_.prefetcher());
}

void Differentiator::add_to_bias(const Patch& patch) {
  const View& d_bias = *gradients_.d_bias;
  const int keys = patch.size();
  kernels_.transpose(d_scores_.from(0, patch.first_lane), keys, patch.end_lane - patch.first_lane,
                     staging_.from(patch.first_lane));
  block_.for_each_lane([&](int lane, int64_t head, int64_t query) {
    if (!has_lane(patch.lanes, lane)) return;
    auto* sums = static_cast<float*>(d_bias.at(block_.sample, head, query));
    const float* terms = staging_[lane];
    patch.keys.for_each_run([&](int at, Range run) {
      for (int i = 0; i < run.size(); ++i)
        sums[(run.begin + i) * d_bias.strides[3]] += terms[at + i];
    });
  });
}

void Differentiator::write_queries(Word lanes) {
  if (lanes != 0) {
    const Range range = lane_range(lanes, kernels_.width);
    kernels_.transpose(d_queries_by_channel_.from(0, range.begin),
                       static_cast<int>(problem_.head_size), range.size(),
                       staging_.from(range.begin));
  }
  PerLane<float> factors;
  for (int lane = 0; lane < kBlockLanes; ++lane)
    factors[lane] = has_lane(lanes, lane) ? 1.0F : kMark;
  block_.for_each_head([&](int64_t head, int lane) {
    kernels_.narrow(staging_.from(lane), &factors[lane], block_.rows(gradients_.d_q, head));
  });
}

void Differentiator::write_sink_terms(Word lanes, float* terms) const {
  block_.for_each_lane([&](int lane, int64_t head, int64_t query) {
    const float sink = sink_of(problem_.scoring.sinks, head);
    float& term = terms[(block_.sample * problem_.heads + head) * problem_.queries + query];
    if (sink == kHiddenScore) return;
    if (has_lane(lanes, lane)) {
      term = -normalisers_.sink_share(block_.sample, head, query, sink) * softmax_.baseline[lane];
    } else if (upstream_.d_lse) {  // The log-sum-exp of an empty row is its sink.
      term = read_float(*upstream_.d_lse, block_.sample, head, query);
    }
  });
}

}  // namespace maskfuse::cpu
