#pragma once

#include "backends/cuda/normaliser.cuh"
#include "backends/cuda/sm90/forward_layout.cuh"

namespace maskfuse::cuda::sm90 {

/// The mask and options of the two rows that a consumer's thread has in a job.
template <class Layout>
class ForwardRows {
 public:
  using Scores = Accumulator<Layout::kKeys>;

  __device__ ForwardRows(const ForwardArguments& arguments, const typename Layout::Job& job,
                         int warp_row)
      : arguments_(arguments),
        sample_(job.sample),
        first_key_(Layout::first_key(arguments, job, 0)) {
    const auto query_of = [&](int half) {
      return Layout::query_in(arguments, job, warp_row + row_of(lane(), half));
    };
    looked_up_ = Layout::plan_row(arguments, query_of(lane() % kQuad / 2));
    if (!Layout::kOptions) return;
    const Call& call = arguments.call;
    unrolled<2>([&](int half) {
      const auto [sample, head, query] = query_of(half);
      if (call.scoring.has_alibi()) {
        slope_[half] = get<float>(call.scoring.alibi, head) / arguments.units.unit;
        position_[half] = call.places.query_positions(sample, query);
      }
      if (call.scoring.dropout.active()) stream_[half] = call.dropout_stream(sample, head, query);
      if (Layout::kBias)
        bias_rows_[half] = offset_of(call.scoring.bias, sample, head, min(query, call.queries - 1));
    });
  }

  /// Whether the plan gives the row any span.
  __device__ bool has_keys(int half) const {
    return __shfl_sync(kWholeWarp, looked_up_.count, 2 * half, kQuad) != 0;
  }

  /// A quad has two rows of two words, and each of its members looks up one.
  __device__ QueryMajorBits bits_of(int32_t key_block) const {
    const Word word =
        Layout::word_at(arguments_, looked_up_, first_key(key_block) + lane() % 2 * kWordBits);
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
    const Scoring& scoring = arguments_.call.scoring;
    const bool has_bias = Layout::kBias && scoring.has_bias();
    if (has_bias)
      scores.for_each([&](float& score, int) { score = times(score, arguments_.units.factor); });
    if (scoring.has_alibi()) {
      for_each_key(arguments_.call.places.key_positions, key_block, [&](int i, int32_t position) {
        scores.at[i] =
            with_alibi(scores.at[i], slope_[half_of(i)], position_[half_of(i)], position);
      });
    }
    if (!has_bias) return;
    if (scoring.bias.dtype == DType::kFloat32) return add_bias<float>(scores, key_block);
    add_bias<typename Layout::T>(scores, key_block);
  }

  /// The gain of the kept weights is left for the end.
  __device__ __forceinline__ void apply_dropout(Scores& weights, int32_t key_block) const {
    const Dropout& dropout = arguments_.call.scoring.dropout;
    if (!Layout::kOptions || !dropout.active()) return;
    for_each_key(arguments_.call.places.whole_keys, key_block, [&](int i, int32_t key) {
      if (!dropout.keeps(stream_[half_of(i)], key)) weights.at[i] = 0.0F;
    });
  }

 private:
  __device__ int32_t first_key(int32_t block) const { return first_key_ + block * Layout::kKeys; }

  template <class Bias>
  __device__ __forceinline__ void add_bias(Scores& scores, int32_t key_block) const {
    const Call& call = arguments_.call;
    const int32_t first = first_key(key_block) + column_of(lane(), 0);
    const Bias* const bias = static_cast<const Bias*>(call.scoring.bias.data) + first;
    unrolled<Scores::kCount / 2>([&](int pair) {
      const int i = 2 * pair;
      float2 terms = {};
      if (column_of(0, i) < call.keys - first)
        terms = load_two(bias + bias_rows_[half_of(i)] + column_of(0, i));
      scores.at[i] = with_bias(scores.at[i], terms.x);
      scores.at[i + 1] = with_bias(scores.at[i + 1], terms.y);
    });
  }

  /// Calls body(i, the number of element i's key).
  template <class Body>
  __device__ __forceinline__ void for_each_key(const Numbering& numbers, int32_t key_block,
                                               const Body& body) const {
    const int32_t first = first_key(key_block) + column_of(lane(), 0);
    if (numbers.table == nullptr) {
      const int32_t number = numbers(sample_, first);
      unrolled<Scores::kCount>([&](int i) { body(i, number + column_of(0, i)); });
    } else {
      const int32_t* const own = numbers.table + sample_ * numbers.sample_stride + first;
      unrolled<Scores::kCount>([&](int i) { body(i, __ldg(own + column_of(0, i))); });
    }
  }

  const ForwardArguments& arguments_;
  int32_t sample_;
  int32_t first_key_;
  Row looked_up_;
  float slope_[2];
  int32_t position_[2];
  uint32_t stream_[2];
  int64_t bias_rows_[2];
};

}  // namespace maskfuse::cuda::sm90
