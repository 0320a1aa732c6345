#pragma once

#include "backends/cuda/sm90/forward_layout.cuh"

namespace maskfuse::cuda::sm90 {

/// The mask and options of the two rows that a consumer's thread has in a job.
template <class Layout>
class ForwardRows {
 public:
  using Scores = Accumulator<kTileKeys>;

  __device__ ForwardRows(const ForwardArguments& arguments, const ForwardJob& job, int warp_row)
      : arguments_(arguments) {
    const auto query_of = [&](int half) {
      return Layout::query_in(arguments, job, warp_row + row_of(lane(), half));
    };
    looked_up_ = Layout::plan_row(arguments, query_of(lane() % kQuad / 2));
    if (!Layout::kOptions) return;
    const Call& call = arguments.call;
    unrolled<2>([&](int half) {
      const auto [sample, head, query] = query_of(half);
      if (call.alibi.data != nullptr) {
        slope_[half] = get<float>(call.alibi, head) / arguments.units.unit;
        position_[half] = call.position(sample, query) - column_of(lane(), 0);
      }
      if (call.base_dropout.active())
        stream_[half] = call.dropout().row_stream(sample, head, query);
    });
  }

  /// Whether the plan gives the row any span.
  __device__ bool has_keys(int half) const {
    return __shfl_sync(kWholeWarp, looked_up_.count, 2 * half, kQuad) != 0;
  }

  /// A quad has two rows of two words, and each of its members looks up one.
  __device__ QueryMajorBits bits_of(int32_t key_block) const {
    const Word word = arguments_.schedule.plan.word(looked_up_, 2 * key_block + lane() % 2);
    QueryMajorBits bits;
    unrolled<kQuad>([&](int member) {
      const Word shared = __shfl_sync(kWholeWarp, word, member, kQuad);
      bits.add(lane(), member / 2, member % 2 * 2, static_cast<uint32_t>(shared));
      bits.add(lane(), member / 2, member % 2 * 2 + 1, static_cast<uint32_t>(shared >> 32));
    });
    return bits;
  }

  __device__ __forceinline__ void apply_options(Scores& scores, int32_t key_block) const {
    if (!Layout::kOptions) return;
    if (const float squash = arguments_.units.squash; squash != 0.0F) {
      scores.for_each([&](float& score, int) { score = fast_tanh(score * squash); });
    }
    if (arguments_.call.alibi.data == nullptr) return;
    const float ahead[2] = {static_cast<float>(position_[0] - key_block * kTileKeys),
                            static_cast<float>(position_[1] - key_block * kTileKeys)};
    scores.for_each([&](float& score, int i) {
      score = fmaf(-slope_[half_of(i)], fabsf(ahead[half_of(i)] - column_of(0, i)), score);
    });
  }

  /// The gain of the kept weights is left for the end.
  __device__ __forceinline__ void apply_dropout(Scores& weights, int32_t key_block) const {
    const Dropout& dropout = arguments_.call.base_dropout;
    if (!Layout::kOptions || !dropout.active()) return;
    const uint32_t first_key = key_block * kTileKeys + column_of(lane(), 0);
    weights.for_each([&](float& weight, int i) {
      if (!dropout.keeps(stream_[half_of(i)], first_key + column_of(0, i))) weight = 0.0F;
    });
  }

 private:
  const ForwardArguments& arguments_;
  Row looked_up_;
  float slope_[2];
  int64_t position_[2];  // Counted from the thread's first column.
  uint32_t stream_[2];
};

}  // namespace maskfuse::cuda::sm90
