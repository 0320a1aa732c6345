// With S the scores, P their softmax and W the weights after dropout, each tile adds
//
//   d_v += Wᵀ · d_out     dS = P ∘ (dropout(d_out · vᵀ) − baseline)
//   d_k += dSᵀ · q        d_q += dS · k
#include "backends/cpu/backward/differentiator.h"

#include "backends/cpu/forward/partial.h"

namespace maskfuse::cpu {

template <class Real>
Differentiator<Real>::Differentiator(const BackwardCall<Real>& call)
    : problem_(call.problem),
      kernels_(call.kernels),
      engine_(call.kernels.engine),
      upstream_(call.upstream),
      gradients_(call.gradients),
      normalisers_(call.normalisers),
      scorer_(problem_, kernels_, Layout::kKeyMajor),
      queries_{Scratch<Real>(kBlockLanes, problem_.head_size)},
      d_outs_{Scratch<Real>(kBlockLanes, problem_.value_size)},
      d_outs_by_channel_(padded(problem_.value_size), kBlockLanes),
      d_queries_by_channel_(problem_.head_size, kBlockLanes),
      d_scores_(kTileKeys, kBlockLanes),
      softcap_slope_(problem_.scoring.has_softcap() ? kTileKeys : 0, kBlockLanes),
      staging_(std::max(kTileKeys, kBlockLanes),
               std::max({problem_.head_size, problem_.value_size,
                         int64_t{gradients_.d_bias ? kTileKeys : 0}})),
      packed_(engine_.numbers_in_word > 1 ? kTileKeys : 0, kBlockLanes) {}

template <class Real>
void Differentiator<Real>::start(const Visit& visit) {
  block_ = visit.block;
  scorer_.start(visit);
}

template <class Real>
void Differentiator<Real>::run(const Wanted<Real>& wanted) {
  const TileList& list = scorer_.tiles();
  sighted_ = problem_.scoring.has_bias() ? 0 : list.lanes();
  if (list.size() > 0) read_rows();
  for (int t = 0; t < list.size(); ++t) {
    const Tile tile = list[t];
    if (t + 1 < list.size()) scorer_.prefetch(list[t + 1]);
    const Patch patch = differentiate(tile, wanted);
    if (wanted.d_bias()) {
      add_to_bias(patch);
      continue;
    }
    scorer_.drop(patch, scorer_.scores());
    const KeyTarget<Real> target = wanted.key_terms->open();
    add_to_keys(patch, scorer_.scores(), d_outs_, problem_.value_size, target.d_v, target);
    add_to_keys(patch, d_scores_, queries_, problem_.head_size, target.d_k, target);
    wanted.key_terms->close();
    scorer_.sum_over_keys(patch, scorer_.keys(tile), d_scores_, true, d_queries_by_channel_, t > 0);
  }
  if (!wanted.d_bias()) write_queries(list.lanes());
  if (wanted.sink_terms != nullptr) write_sink_terms(sighted_, wanted.sink_terms);
}

template <class Real>
void Differentiator<Real>::read_rows() {
  const TileList& tiles = scorer_.tiles();
  const Range lanes = lane_range(tiles.lanes(), 1);
  const auto reals = [&](const ConstView& array, Matrix<Real> scratch) {
    return reals_of(kernels_, lane_rows(kernels_, array, block_, scratch).slice(lanes),
                    scratch.from(lanes.begin));
  };
  kernels_.dot_rows(reals(upstream_.d_out, d_outs_.memory), reals(upstream_.out, staging_),
                    lanes.size(), static_cast<int>(problem_.value_size),
                    &softmax_.baseline[lanes.begin]);
  softmax_.unit = scorer_.unit();
  block_.for_each_lane([&](int lane, int64_t head, int64_t query) {
    const auto row = normalisers_.row(block_.sample, head, query);
    softmax_.peak[lane] = row.peak;
    softmax_.offset[lane] = row.offset;
    if (upstream_.d_lse)
      softmax_.baseline[lane] -= row_number<Real>(*upstream_.d_lse, block_.sample, head, query);
  });

  scorer_.pack_lanes(upstream_.d_out, d_outs_by_channel_);
  lanes_ = lane_range(tiles.lanes(), engine_.numbers_in_word);
  read_operand(problem_.q, queries_);
  read_operand(upstream_.d_out, d_outs_);
  if (!tiles.has_all_vectors(0, engine_.tiling.width))
    std::fill(d_queries_by_channel_[0], d_queries_by_channel_[problem_.head_size], 0);
}

/// Always a copy: every tile reads it many times, so it should be aligned and contiguous.
template <class Real>
void Differentiator<Real>::read_operand(const ConstView& array, LaneOperand& operand) {
  const ConstRows rows = operand.non_finite.set_aside(
      kernels_, lane_rows(kernels_, array, block_, staging_).slice(lanes_));
  const Matrix<Real> words = operand.memory.from(engine_.words(lanes_.begin));
  if (engine_.pack_right(rows, words).data != words.data) kernels_.widen(rows, words);
}

/// Leaves P in the scorer's scores, and in d_scores_ the gradient of q·k, or of the bias if wanted.
template <class Real>
Patch Differentiator<Real>::differentiate(const Tile& tile, const Wanted<Real>& wanted) {
  const Matrix<Real> slope = problem_.scoring.has_softcap() && !wanted.d_bias()
                                 ? Matrix<Real>(softcap_slope_)
                                 : Matrix<Real>();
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
                                 wanted.d_bias() ? 1 : static_cast<Real>(problem_.scoring.scale),
                                 slope, scorer_.scores(), d_scores_);
  return patch;
}

/// sums[key][channel] += Σ factors[key][lane] · operand[lane][channel]
template <class Real>
void Differentiator<Real>::add_to_keys(const Patch& patch, Matrix<Real> factors,
                                       const LaneOperand& operand, int64_t channels,
                                       Matrix<Real> sums, const KeyTarget<Real>& target) {
  const Range lanes = lane_range(patch.lanes, engine_.numbers_in_word);
  const ConstRows rows =
      rows_of(factors.from(0, patch.first_lane), patch.size(), patch.end_lane - patch.first_lane);
  engine_.multiply({.a = engine_.pack_left(rows, Over::kChannels, packed_)
                             .from_word(engine_.words(lanes.begin - patch.first_lane)),
                    .b = operand.memory.from(engine_.words(lanes.begin)),
                    .c = sums,
                    .c_list = target.list,
                    .rows = patch.size(),
                    .columns = static_cast<int>(channels),
                    .depth = engine_.words(lanes.size()),
                    .add = target.add},
                   scorer_.prefetcher());
  operand.non_finite.add_terms(
      patch.size(),
      [&](int key, int row) {
        const int lane = lanes_.begin + row;
        return has_lane(patch.lanes, lane) ? factors[key][lane] : kMark;
      },
      [&](int key, int channel) -> Real& {
        return sums[target.list == nullptr ? key : target.list[key]][channel];
      });
}

template <class Real>
void Differentiator<Real>::add_to_bias(const Patch& patch) {
  const View& d_bias = *gradients_.d_bias;
  const int keys = patch.size();
  kernels_.transpose(d_scores_.from(0, patch.first_lane), keys, patch.end_lane - patch.first_lane,
                     staging_.from(patch.first_lane));
  block_.for_each_lane([&](int lane, int64_t head, int64_t query) {
    if (!has_lane(patch.lanes, lane)) return;
    auto* sums = static_cast<Real*>(d_bias.at(block_.sample, head, query));
    const Real* terms = staging_[lane];
    patch.keys.for_each_run([&](int at, Range run) {
      for (int i = 0; i < run.size(); ++i)
        sums[(run.begin + i) * d_bias.strides[3]] += terms[at + i];
    });
  });
}

template <class Real>
void Differentiator<Real>::write_queries(Word lanes) {
  if (lanes != 0) {
    const Range range = lane_range(lanes, kernels_.width);
    kernels_.transpose(d_queries_by_channel_.from(0, range.begin),
                       static_cast<int>(problem_.head_size), range.size(),
                       staging_.from(range.begin));
  }
  PerLane<Real> factors;
  for (int lane = 0; lane < kBlockLanes; ++lane) factors[lane] = has_lane(lanes, lane) ? 1 : kMark;
  block_.for_each_head([&](int64_t head, int lane) {
    kernels_.narrow(staging_.from(lane), &factors[lane], block_.rows(gradients_.d_q, head));
  });
}

template <class Real>
void Differentiator<Real>::write_sink_terms(Word lanes, Real* terms) const {
  block_.for_each_lane([&](int lane, int64_t head, int64_t query) {
    const Real sink = sink_of<Real>(problem_.scoring.sinks, head);
    Real& term = terms[(block_.sample * problem_.heads + head) * problem_.queries + query];
    if (sink == kHiddenScore) return;
    if (has_lane(lanes, lane)) {
      term = -normalisers_.sink_share(block_.sample, head, query, sink) * softmax_.baseline[lane];
    } else if (upstream_.d_lse) {  // The log-sum-exp of an empty row is its sink.
      term = row_number<Real>(*upstream_.d_lse, block_.sample, head, query);
    }
  });
}

template class Differentiator<float>;
template class Differentiator<double>;

}  // namespace maskfuse::cpu
