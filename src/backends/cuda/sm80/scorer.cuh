// From dot products to elements. Forward and backward share this, so their scores have equal bits.
#pragma once

#include "backends/cuda/sm80/tile.cuh"

namespace maskfuse::cuda::sm80 {

/// The queries in a thread block's rows: consecutive ones, or when decoding, all of a few heads.
struct Queries {
  RowIndex first;
  int32_t heads = 1;
  int32_t bits = ForwardArguments::kOneHead;

  __device__ int32_t query(int row) const { return first.row + (row & ((1 << bits) - 1)); }
  __device__ bool has(const Call& call, int row) const {
    return row >> bits < heads && query(row) < call.queries;
  }

  /// A row without a query gets another's, so that it can look things up without a check.
  __device__ RowIndex at(const Call& call, int row) const {
    return {first.sample, first.head + min(row >> bits, heads - 1),
            min(query(row), call.queries - 1)};
  }

  __device__ Row plan_row(const Arguments& arguments, int row) const {
    const auto [sample, head, query] = at(arguments.call, row);
    return has(arguments.call, row) ? arguments.schedule.plan.row(sample, head, query) : Row{};
  }
};

/// For 16 of the rows, from `row` on, and kColumns keys from `key` on.
template <class T, int kColumns>
struct Scorer {
  using Elements = Accumulator<kColumns>;

  const Arguments& arguments;
  const Queries& queries;
  int row;
  int32_t key;
  int own_row = row + row_of(own_lane(), 0);  ///< Of the thread's first element.
  int32_t own_key = key + column_of(own_lane(), 0);

  /// The first step. Backward needs its result for the softcap's slope.
  __device__ __forceinline__ void squash(Elements& dots) const {
    if (!arguments.units.squashes) return;
    dots.for_each([&](float& dot, int) {
      const float argument = times(dot, arguments.units.squash);
      dot = sizeof(T) == 2 ? fast_tanh(argument) : tanhf(argument);
    });
  }

  /// The others. Hidden pairs become −inf.
  __device__ __forceinline__ void finish(Elements& elements, bool partial) const {
    const Scoring& scoring = arguments.call.scoring;
    if (const float factor = arguments.units.factor; factor != 1.0F) {
      elements.for_each([&](float& element, int) { element = times(element, factor); });
    }
    if (scoring.has_alibi()) add_alibi(elements);
    if (scoring.has_bias()) {
      if (sizeof(T) == 2 && scoring.bias.dtype != DType::kFloat32) {
        add_bias<T>(elements);
      } else {
        add_bias<float>(elements);
      }
    }
    if (partial) hide(elements, bits(), -kInfinity<float>);
  }

  /// Calls body(i, whether dropout keeps element i).
  template <class Body>
  __device__ __forceinline__ void for_each_fate(const uint32_t (&streams)[2],
                                                const Body& body) const {
    const Call& call = arguments.call;
    for_each_key(call.places.whole_keys, [&](int i, int32_t number) {
      body(i, call.scoring.dropout.keeps(streams[half_of(i)], number));
    });
  }

 private:
  __device__ RowIndex query_of(int half) const {
    return queries.at(arguments.call, own_row + row_of(0, half));
  }

  /// Neighbouring lanes have the same two rows, and each looks up one.
  __device__ QueryMajorBits bits() const {
    const int lane = own_lane();
    const Row own = queries.plan_row(arguments, own_row + row_of(0, lane % 2));
    const Word word = arguments.schedule.plan.word(own, key / kWordBits) >> key % kWordBits;
    QueryMajorBits bits;
    unrolled<2 * ceil_div(kColumns, 32)>([&](int i) {
      const auto piece = static_cast<uint32_t>(word >> i / 2 * 32);
      bits.add(lane, i % 2, i / 2, __shfl_sync(kWholeWarp, piece, i % 2, 2));
    });
    return bits;
  }

  template <class Bias>
  __device__ __forceinline__ void add_bias(Elements& elements) const {
    const ConstView& bias = arguments.call.scoring.bias;
    const auto width = static_cast<int32_t>(bias.shape[3]);
    const int32_t first = width < arguments.call.keys ? own_key & (kTileKeys - 1) : own_key;
    unrolled<2>([&](int half) {
      const auto [sample, head, query] = query_of(half);
      const Bias* const own = address_of<const Bias>(bias, sample, head, query) + first;
      unrolled<kColumns / 8>([&](int eighth) {
        const int i = 4 * eighth + 2 * half;
        const float2 terms = 8 * eighth < width - first ? load_two(own + 8 * eighth) : float2{};
        elements.at[i] = with_bias(elements.at[i], terms.x);
        elements.at[i + 1] = with_bias(elements.at[i + 1], terms.y);
      });
    });
  }

  __device__ __forceinline__ void add_alibi(Elements& elements) const {
    const Call& call = arguments.call;
    float slopes[2];
    int32_t positions[2];
    unrolled<2>([&](int half) {
      const auto [sample, head, query] = query_of(half);
      slopes[half] = get<float>(call.scoring.alibi, head);
      positions[half] = call.places.query_positions(sample, query);
    });
    for_each_key(call.places.key_positions, [&](int i, int32_t position) {
      elements.at[i] =
          with_alibi(elements.at[i], slopes[half_of(i)], positions[half_of(i)], position);
    });
  }

  /// Calls body(i, the number of element i's key).
  template <class Body>
  __device__ __forceinline__ void for_each_key(const Numbering& numbering, const Body& body) const {
    const int32_t* const table =
        numbering.table +
        (numbering.table != nullptr ? queries.first.sample * numbering.sample_stride + own_key : 0);
    unrolled<kColumns / 8>([&](int eighth) {
      const uint32_t first = own_key + numbering.shift + 8 * eighth;
      uint2 two = {first, first + 1};
      if (numbering.table != nullptr) two = *reinterpret_cast<const uint2*>(table + 8 * eighth);
      unrolled<4>([&](int i) { body(4 * eighth + i, i % 2 == 0 ? two.x : two.y); });
    });
  }
};

}  // namespace maskfuse::cuda::sm80
