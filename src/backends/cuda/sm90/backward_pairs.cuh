// The element-wise steps of backward, from q·k and d out · v to the weights and d (q·k) / scale.
#pragma once

#include "backends/cuda/sm90/backward_layout.cuh"

namespace maskfuse::cuda::sm90 {

template <class Number>
struct Four {
  Number at[4];
};

/// Volatile, or the compiler would load a whole array ahead, into registers that it does not have.
template <class Number>
__device__ Four<Number> load_four(const Number* shared) {
  Four<uint32_t> bits;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.at[0]), "=r"(bits.at[1]), "=r"(bits.at[2]), "=r"(bits.at[3])
               : "r"(cute::cast_smem_ptr_to_uint(shared)));
  return reinterpret_cast<const Four<Number>&>(bits);
}

/// Calls body(i, numbers...) for each of a thread's elements, with its query's entry in each array.
template <int kQueries, class Body, class... Number>
__device__ __forceinline__ void with_numbers(const Body& body, const Number*... arrays) {
  unrolled<kQueries / 16>([&](int step) {
    const auto with_four = [&](const auto... fours) {
      unrolled<8>([&](int i) { body(8 * step + i, fours.at[i / 4 * 2 + i % 2]...); });
    };
    with_four(load_four(arrays + 4 * (kQuad * step + lane() % kQuad))...);
  });
}

template <int kQueries>
__device__ KeyMajorBits<kQueries> bits_of(const QueryTile<kQueries>& tile, int warp) {
  KeyMajorBits<kQueries> bits;
  unrolled<kQueries / 16>([&](int step) {
    const uint2 four =
        reinterpret_cast<const uint2*>(tile.bits[warp])[kQuad * step + lane() % kQuad];
    bits.add(lane(), 2 * step, four.x);
    bits.add(lane(), 2 * step + 1, four.y);
  });
  return bits;
}

template <int kQueries>
__device__ __forceinline__ void to_weights(Accumulator<kQueries>& scores,
                                           const QueryNumbers<kQueries>& numbers, float log2_unit) {
  if (__any_sync(kWholeWarp, numbers.has_peaks)) {
    with_numbers<kQueries>([&](int i, float peak) { scores.at[i] -= peak; }, numbers.peak);
  }
  with_numbers<kQueries>(
      [&](int i, float lse) { scores.at[i] = fast_exp2(fmaf(scores.at[i], log2_unit, -lse)); },
      numbers.log2_lse);
}

template <int kQueries>
__device__ __forceinline__ void to_d_scores(Accumulator<kQueries>& d_weights,
                                            const Accumulator<kQueries>& weights,
                                            const QueryNumbers<kQueries>& numbers) {
  with_numbers<kQueries>(
      [&](int i, float baseline) {
        d_weights.at[i] = weights.at[i] * (d_weights.at[i] - baseline);
      },
      numbers.baseline);
}

/// Both steps under softcap, ALiBi and dropout. `key` has the query's head, and the thread's first
/// key. The gain of the kept weights is left for the end.
template <int kQueries>
__device__ __forceinline__ void with_options(Accumulator<kQueries>& scores,
                                             Accumulator<kQueries>& d_weights,
                                             const QueryNumbers<kQueries>& numbers,
                                             const BackwardArguments& arguments,
                                             const RowIndex& key) {
  const Call& call = arguments.call;
  const Units& units = arguments.units;
  const auto both_keys = [&](const Numbering& numbering) {
    return std::array{numbering(key.sample, key.row),
                      numbering(key.sample, key.row + row_of(0, 1))};
  };

  uint32_t dropped[kQueries / 64] = {};
  const bool drops = call.scoring.dropout.active();
  const auto is_dropped = [&](int i) { return (dropped[i / 32] & 1U << i % 32) != 0; };
  if (drops) {
    const auto gain = static_cast<float>(call.scoring.dropout.gain);
    const auto keys = both_keys(call.places.whole_keys);
    with_numbers<kQueries>(
        [&](int i, uint32_t stream) {
          const bool kept = call.scoring.dropout.keeps(stream, keys[half_of(i)]);
          if (!kept) dropped[i / 32] |= 1U << i % 32;
          d_weights.at[i] *= kept ? gain : 0.0F;
        },
        numbers.dropout_stream);
  }

  with_numbers<kQueries>([&](int i, float baseline) { d_weights.at[i] -= baseline; },
                         numbers.baseline);
  if (units.squash != 0.0F) {
    scores.for_each([&](float& element, int i) {
      element = fast_tanh(element * units.squash);
      d_weights.at[i] *= fmaf(-element, element, 1.0F);
    });
  }
  if (call.scoring.has_alibi()) {
    const float slope = get<float>(call.scoring.alibi, key.head) / units.unit;
    const auto keys = both_keys(call.places.key_positions);
    with_numbers<kQueries>(
        [&](int i, int32_t position) {
          scores.at[i] = with_alibi(scores.at[i], slope, position, keys[half_of(i)]);
        },
        numbers.position);
  }
  to_weights(scores, numbers, units.log2_unit);
  d_weights.for_each([&](float& change, int i) { change *= scores.at[i]; });
  if (drops) scores.for_each([&](float& weight, int i) { weight = is_dropped(i) ? 0.0F : weight; });
}

}  // namespace maskfuse::cuda::sm90
