// With S the scores, P their softmax and W the weights after dropout, each tile adds
//
//   d_v += Wᵀ · d_out     dS = P ∘ (dropout(d_out · vᵀ) − baseline)
//   d_k += dSᵀ · q        d_q += dS · k
#include "backends/cpu/differentiator.h"

#include "backends/cpu/partial.h"

namespace maskfuse::cpu {
namespace {

float read_float(const ConstView& array, int64_t sample, int64_t head, int64_t query) {
  return *static_cast<const float*>(array.at(sample, head, query));
}

}  // namespace

Differentiator::Differentiator(const Problem& problem, const Kernels& kernels,
                               const Upstream& upstream, const Gradients& gradients)
    : problem_(problem),
      kernels_(kernels),
      upstream_(upstream),
      gradients_(gradients),
      scorer_(problem, kernels, Layout::kKeyMajor),
      queries_{Scratch(kBlockLanes, problem.head_size)},
      d_outs_{Scratch(kBlockLanes, problem.value_size)},
      d_outs_by_channel_(padded(problem.value_size), kBlockLanes),
      d_queries_by_channel_(problem.head_size, kBlockLanes),
      d_scores_(kTileKeys, kBlockLanes),
      softcap_slope_(problem.scoring.has_softcap() ? kTileKeys : 0, kBlockLanes),
      staging_(std::max(kTileKeys, kBlockLanes),
               std::max({problem.head_size, problem.value_size,
                         int64_t{gradients.d_bias ? kTileKeys : 0}})),
      paired_(kTileKeys, kBlockLanes / 2) {}

void Differentiator::run(const Visit& visit, const Wanted& wanted) {
  const TileList& list = *visit.tiles;
  block_ = visit.block;
  sighted_ = problem_.scoring.has_bias() ? 0 : list.lanes();
  const std::span<const Tile> tiles = list.tiles();
  if (!tiles.empty()) start(visit, wanted);
  for (size_t t = 0; t < tiles.size(); ++t) {
    if (t + 1 < tiles.size()) scorer_.prefetch(block_, tiles[t + 1]);
    const Patch patch = differentiate(tiles[t], wanted);
    if (KeySums* sums = wanted.key_sums) {
      const bool add = sums->open(patch.keys);
      scorer_.drop(patch, scorer_.scores());
      add_to_keys(patch, scorer_.scores(), d_outs_, problem_.value_size,
                  sums->d_v(patch.keys.begin), add);
      add_to_keys(patch, d_scores_, queries_, problem_.head_size, sums->d_k(patch.keys.begin), add);
    }
    if (wanted.d_q) {
      scorer_.sum_over_keys(patch, scorer_.key_operand(scorer_.keys(tiles[t]), tiles[t]), d_scores_,
                            d_queries_by_channel_, t > 0);
    }
    if (wanted.d_bias) add_to_bias(patch);
  }
  if (wanted.d_q) write_queries(list.lanes());
  if (wanted.sink_terms != nullptr) write_sink_terms(sighted_, wanted.sink_terms);
}

void Differentiator::start(const Visit& visit, const Wanted& wanted) {
  const Block& block = visit.block;
  const TileList& tiles = *visit.tiles;
  const Operands& operands = scorer_.operands();
  const Range lanes = lane_range(tiles.lanes(), 1);
  scorer_.start(visit);

  const auto floats = [&](const ConstView& array, Matrix scratch) {
    return operands.floats(slice(operands.lanes(array, block, scratch), lanes),
                           scratch.from(lanes.begin), kernels_.width);
  };
  kernels_.dot_rows(floats(upstream_.d_out, d_outs_.memory), floats(upstream_.out, staging_),
                    lanes.size(), static_cast<int>(problem_.value_size),
                    &softmax_.baseline[lanes.begin]);
  softmax_.unit = scorer_.unit();
  block.for_each_lane([&](int lane, int64_t head, int64_t query) {
    softmax_.lse[lane] = read_float(upstream_.lse, block.sample, head, query);
    if (upstream_.d_lse)
      softmax_.baseline[lane] -= read_float(*upstream_.d_lse, block.sample, head, query);
  });

  operands.transpose_lanes(operands.lanes(upstream_.d_out, block, staging_), tiles.lanes(),
                           staging_, d_outs_by_channel_);
  if (wanted.key_sums != nullptr) {
    read_operand(problem_.q, lane_range(tiles.lanes(), operands.paired() ? 2 : 1), queries_);
    read_operand(upstream_.d_out, lane_range(tiles.lanes(), operands.paired() ? 2 : 1), d_outs_);
  }
  if (wanted.d_q && !tiles.first_has_all_vectors(kernels_.width))
    std::fill(d_queries_by_channel_[0], d_queries_by_channel_[problem_.head_size], 0.0F);
}

/// Always a copy: every tile reads it many times, so it should be aligned and contiguous.
void Differentiator::read_operand(const ConstView& array, Range lanes, LaneOperand& operand) {
  const Operands& operands = scorer_.operands();
  const ConstRows rows = slice(operands.lanes(array, block_, staging_), lanes);
  const Matrix words = operand.memory.from(operands.words(lanes.begin));
  (operands.paired() ? kernels_.pair_rows : kernels_.widen)(rows, words);
  operand.finite = kernels_.all_finite(words, operands.words(rows.count),
                                       round_up(rows.channels, kernels_.width), operands.paired());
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
                                 int64_t channels, Matrix sums, bool add) {
  const Operands& operands = scorer_.operands();
  const Range lanes = lane_range(patch.lanes, operands.paired() ? 2 : 1);
  const ConstRows rows = rows_of(factors.from(0, patch.first_lane), patch.keys.size(),
                                 patch.end_lane - patch.first_lane);
  kernels_.multiply({.a = operands.by_channel(rows, paired_)
                              .from(0, operands.words(lanes.begin - patch.first_lane)),
                     .b = operand.memory.from(operands.words(lanes.begin)),
                     .c = sums,
                     .rows = patch.keys.size(),
                     .columns = static_cast<int>(channels),
                     .depth = operands.words(lanes.size()),
                     .add = add,
                     .paired = operands.paired(),
                     .guard = operand.finite ? Guard::kNone : Guard::kMarksInA},
                    scorer_.prefetcher());
}

void Differentiator::add_to_bias(const Patch& patch) {
  const View& d_bias = *gradients_.d_bias;
  const int keys = patch.keys.size();
  kernels_.transpose(d_scores_.from(0, patch.first_lane), keys, patch.end_lane - patch.first_lane,
                     staging_.from(patch.first_lane));
  block_.for_each_lane([&](int lane, int64_t head, int64_t query) {
    if ((patch.lanes >> lane & 1) == 0) return;
    auto* sums = static_cast<float*>(d_bias.at(block_.sample, head, query, patch.keys.begin));
    const float* terms = staging_[lane];
    for (int key = 0; key < keys; ++key) sums[key * d_bias.strides[3]] += terms[key];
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
    factors[lane] = (lanes >> lane & 1) != 0 ? 1.0F : kMark;
  block_.for_each_head([&](int64_t head, int lane) {
    kernels_.narrow(
        staging_.from(lane), &factors[lane],
        rows_of(gradients_.d_q, block_.sample, head, block_.first_query, block_.queries));
  });
}

void Differentiator::write_sink_terms(Word lanes, float* terms) const {
  block_.for_each_lane([&](int lane, int64_t head, int64_t query) {
    const float sink = sink_of(problem_.scoring.sinks, head);
    float& term = terms[(block_.sample * problem_.heads + head) * problem_.queries + query];
    if (sink == kHiddenScore) return;
    if ((lanes >> lane & 1) != 0) {
      term = -std::exp(sink - softmax_.lse[lane]) * softmax_.baseline[lane];
    } else if (upstream_.d_lse) {  // The log-sum-exp of an empty row is its sink.
      term = read_float(*upstream_.d_lse, block_.sample, head, query);
    }
  });
}

}  // namespace maskfuse::cpu
