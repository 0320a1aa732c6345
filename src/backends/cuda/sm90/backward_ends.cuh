// The kernels before and after the main one. A thread block has a tile of queries.
#pragma once

#include "backends/cuda/sm90/backward_layout.cuh"

namespace maskfuse::cuda::sm90 {

inline constexpr int kEndThreads = 256;

template <class T>
__device__ float dot(const uint4& left, const uint4& right) {
  float sum = 0.0F;
  const auto add = [&](uint32_t left_pair, uint32_t right_pair) {
    const float2 a = unpack<T>(left_pair);
    const float2 b = unpack<T>(right_pair);
    sum = fmaf(a.x, b.x, fmaf(a.y, b.y, sum));
  };
  add(left.x, right.x), add(left.y, right.y), add(left.z, right.z), add(left.w, right.w);
  return sum;
}

/// Works out the queries' numbers, and clears their sums.
template <class T, int kChannels, int kQueries = backward_queries(kChannels)>
__global__ void __launch_bounds__(kEndThreads)
    begin_backward(const __grid_constant__ BackwardArguments arguments,
                   const BackwardScratch<kQueries> scratch) {
  // Backwards, so that the tiles which the main kernel takes first are still in the cache.
  const uint32_t entry = gridDim.x - 1 - blockIdx.x;
  const QueryBlock tile(arguments.call, arguments.schedule.by_query, entry);
  QueryNumbers<kQueries>& numbers = scratch.numbers[entry];
  if (!tile.visited) {
    if (threadIdx.x == 0) numbers.has_peaks = 0;
    return;
  }
  const Call& call = arguments.call;

  constexpr int kRowLanes = kChannels / 8;
  constexpr int kRowsAtOnce = kEndThreads / kRowLanes;
  constexpr int kRounds = kQueries / kRowsAtOnce;
  const int channel = threadIdx.x % kRowLanes * 8;
  uint4 outs[kRounds] = {};
  uint4 d_outs[kRounds] = {};
  unrolled<kRounds>([&](int round) {
    const int32_t query = tile.block * kQueries + round * kRowsAtOnce + threadIdx.x / kRowLanes;
    if (query >= call.queries || channel >= arguments.out.shape[3]) return;
    const auto chunk = [&](const ConstView& array) {
      return reinterpret_cast<const uint4*>(
          address_of<const T>(array, tile.sample, tile.head, query, channel));
    };
    outs[round] = __ldcs(chunk(arguments.out));
    d_outs[round] = __ldg(chunk(arguments.d_out));
  });

  float4* const sums = &scratch.sums[entry].at[0][0][0];
  unrolled<sizeof(QuerySums) / sizeof(float4) / kEndThreads>(
      [&](int round) { sums[round * kEndThreads + threadIdx.x] = {}; });
  if (threadIdx.x < kBackwardWarps) scratch.turns[entry][threadIdx.x] = 0;

  // Each of a row's first lanes sees to one of its rounds.
  const int own_round = threadIdx.x % kRowLanes;
  const int row = own_round * kRowsAtOnce + threadIdx.x / kRowLanes;
  const int32_t query = tile.block * kQueries + row;
  float lse = -kInfinity<float>;
  float d_lse = 0.0F;
  if (own_round < kRounds && query < call.queries) {
    const PlanView& plan = arguments.schedule.plan;
    lse = *address_of<const float>(arguments.lse, tile.sample, tile.head, query);
    if (call.scoring.has_sinks() && !plan.sees_any(plan.row(tile.sample, tile.head, query))) {
      lse = -kInfinity<float>;
    }
    if (arguments.d_lse.data != nullptr) {
      d_lse = *address_of<const float>(arguments.d_lse, tile.sample, tile.head, query);
    }
  }
  float baseline = 0.0F;
  unrolled<kRounds>([&](int round) {
    const float sum = sum_across<kRowLanes>(dot<T>(outs[round], d_outs[round]));
    if (round == own_round) baseline = sum - d_lse;
  });
  const int has_peaks = __syncthreads_or(is_too_large(lse, call.q.dtype));
  if (threadIdx.x == 0) numbers.has_peaks = has_peaks;
  if (own_round >= kRounds) return;

  const bool empty = lse == -kInfinity<float>;
  numbers.peak[slot_of(row)] = 0.0F;
  numbers.position[slot_of(row)] = call.places.query_positions(tile.sample, query);
  numbers.log2_lse[slot_of(row)] = empty ? kInfinity<float> : lse * kLog2E;
  numbers.baseline[slot_of(row)] = empty ? 0.0F : baseline;
  numbers.dropout_stream[slot_of(row)] =
      call.scoring.dropout.active() ? call.dropout_stream(tile.sample, tile.head, query) : 0;
}

/// Scales and rounds the queries' sums.
template <class T, int kChannels, int kQueries = backward_queries(kChannels)>
__global__ void __launch_bounds__(kEndThreads)
    end_backward(const __grid_constant__ BackwardArguments arguments,
                 const BackwardScratch<kQueries> scratch) {
  const uint32_t entry = gridDim.x - 1 - blockIdx.x;  // The last to be summed are in the cache.
  const QueryBlock tile(arguments.call, arguments.schedule.by_query, entry);
  const View& d_q = arguments.d_q;
  if (!tile.visited) {
    clear_rows(d_q, {tile.sample, tile.head, tile.block * kQueries}, kQueries, threadIdx.x,
               kEndThreads);
    return;
  }

  // What a quad held of eight columns is, for this thread, 16 bytes in each of two rows.
  static_assert(kEndThreads == kBackwardWarps * kWarpSize);
  const int warp = threadIdx.x / kWarpSize;
  const int eighth = lane() % 8;
  const int first_row = (kChannels == 64 ? warp : warp % kGroupWarps) * kWarpRows;
  const int channel = (kChannels == 64 ? 0 : warp / kGroupWarps * kPanelColumns) + 8 * eighth;
  if (channel >= d_q.shape[3]) return;
  const auto scale = static_cast<float>(arguments.call.scoring.scale);

  float4 sums[2][kQuad];
  const auto quad_of = [](int round) { return lane() / 8 + 4 * round; };
  unrolled<2 * kQuad>([&](int i) {
    sums[i / kQuad][i % kQuad] =
        scratch.sums[entry].at[warp][eighth][kQuad * quad_of(i / kQuad) + i % kQuad];
  });
  unrolled<4>([&](int i) {
    const int round = i / 2;
    const int half = i % 2;
    const int row = first_row + row_of(kQuad * quad_of(round), half);
    const int32_t query = tile.block * kQueries + row;
    if (query >= arguments.call.queries) return;
    const auto pair = [&](int member) {
      const float4& sum = sums[round][member];
      return half == 0 ? pack<T>(sum.x * scale, sum.y * scale)
                       : pack<T>(sum.z * scale, sum.w * scale);
    };
    const bool empty = scratch.numbers[entry].log2_lse[slot_of(row)] == kInfinity<float>;
    *reinterpret_cast<uint4*>(address_of<T>(d_q, tile.sample, tile.head, query, channel)) =
        empty ? uint4{} : uint4{pair(0), pair(1), pair(2), pair(3)};
  });
}

}  // namespace maskfuse::cuda::sm90
