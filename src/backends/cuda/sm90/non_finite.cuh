// A hidden value has weight 0, but 0 · NaN is NaN. So a job whose output is not finite is run
// again, in the same order, with NaN and Inf cleared from the values of its partial tiles. They are
// then added to just the rows that see them. The producer's warp does both, and finite data never
// waits.
#pragma once

#include "backends/cuda/sm90/forward_layout.cuh"

namespace maskfuse::cuda::sm90 {

template <class Layout>
__device__ bool may_hide(const ForwardArguments& arguments, const KeyTile& tile) {
  return tile.partial || (Layout::kBias && arguments.call.scoring.has_bias());
}

/// Those of `keys`, the bits of 64 from `first` on, that the bias does not hide from a query.
__device__ inline Word left_by_bias(const ConstView& bias, const RowIndex& query, int32_t first,
                                    Word keys) {
#pragma unroll 1
  for (Word left = keys; left != 0 && bias.data != nullptr; left &= left - 1) {
    const int bit = __ffsll(left) - 1;
    if (get<float>(bias, query.sample, query.head, query.row, first + bit) == -kInfinity<float>)
      keys ^= Word{1} << bit;
  }
  return keys;
}

template <class T, int kRows, int kColumns>
__device__ void clear_non_finite(Tile<T, kRows, kColumns>& tile) {
  auto* const chunks = &tile.chunks[0][0][0];
#pragma unroll 1
  for (int index = lane(); index < sizeof tile / sizeof(uint4); index += kWarpSize) {
    const auto cleared = [](uint32_t pair) { return pair & ~non_finite<T>(pair); };
    const uint4 chunk = chunks[index];
    chunks[index] = {cleared(chunk.x), cleared(chunk.y), cleared(chunk.z), cleared(chunk.w)};
  }
}

/// A key's row of values, or null if it has none.
template <class T>
__device__ const T* values_of(const Call& call, int32_t sample, int32_t head, int32_t key) {
  if (key >= call.keys) return nullptr;
  const KeyPlace place = call.store.place(sample, key);
  return call.store.holds(place) ? address_of<const T>(call.v, place.slab, head, place.row)
                                 : nullptr;
}

/// Which of the 64 rows of values from `first` on hold NaN or Inf.
template <class T>
__device__ Word non_finite_rows(const Call& call, const RowIndex& first) {
  Word bits = 0;
#pragma unroll 1
  for (int offset = 0; offset < kWordBits; offset += kWarpSize) {
    const int32_t key = first.row + offset + lane();
    const auto* const row =
        reinterpret_cast<const uint4*>(values_of<T>(call, first.sample, first.head, key));
    const int chunks = row != nullptr ? static_cast<int>(call.v.shape[3]) / 8 : 0;
    uint32_t found = 0;
#pragma unroll 1
    for (int index = 0; index < chunks; ++index) {
      const uint4 chunk = row[index];
      found |= non_finite<T>(chunk.x) | non_finite<T>(chunk.y) | non_finite<T>(chunk.z) |
               non_finite<T>(chunk.w);
    }
    bits |= Word{__ballot_sync(kWholeWarp, found != 0)} << offset;
  }
  return bits;
}

/// Adds to a row of `out` the NaN and Inf in those rows of values whose bit is set.
template <class T>
__device__ void add_non_finite(const Call& call, const RowIndex& first, Word rows, const View& out,
                               const RowIndex& result) {
#pragma unroll 1
  for (int channel = lane(); channel < call.v.shape[3]; channel += kWarpSize) {
    float sum = 0.0F;
#pragma unroll 1
    for (Word left = rows; left != 0 && !isnan(sum); left &= left - 1) {
      const int32_t key = first.row + __ffsll(left) - 1;
      const auto value =
          static_cast<float>(values_of<T>(call, first.sample, first.head, key)[channel]);
      if (!isfinite(value)) sum += value;
    }
    if (sum == 0.0F) continue;
    put(sum + get<float>(out, result.sample, result.head, result.row, channel), out, result.sample,
        result.head, result.row, channel);
  }
}

/// To be called once a retry's output has been stored.
template <class Layout>
__device__ void restore_non_finite(const ForwardArguments& arguments,
                                   const typename Layout::Job& job) {
  using T = typename Layout::T;
  const Call& call = arguments.call;
  typename Layout::Path(arguments, job).for_each([&](const KeyTile& tile) {
#pragma unroll 1
    for (int key = 0; may_hide<Layout>(arguments, tile) && key < Layout::kKeys; key += kWordBits) {
      const RowIndex first = {job.sample, job.head / call.group,
                              Layout::first_key(arguments, job, tile.block) + key};
      const Word spoiled = non_finite_rows<T>(call, first);
#pragma unroll 1
      for (int base = 0; spoiled != 0 && base < Layout::kRows; base += kWarpSize) {
        const RowIndex own = Layout::query_in(arguments, job, base + lane());
        Word seen =
            spoiled & Layout::word_at(arguments, Layout::plan_row(arguments, own), first.row);
        if (Layout::kBias) seen = left_by_bias(call.scoring.bias, own, first.row, seen);
#pragma unroll 1
        for (uint32_t left = __ballot_sync(kWholeWarp, seen != 0); left != 0; left &= left - 1) {
          const int owner = __ffs(left) - 1;
          const RowIndex query = Layout::query_in(arguments, job, base + owner);
          add_non_finite<T>(call, first, __shfl_sync(kWholeWarp, seen, owner), arguments.out,
                            Layout::result_of(arguments, job, query));
        }
      }
    }
  });
}

}  // namespace maskfuse::cuda::sm90
