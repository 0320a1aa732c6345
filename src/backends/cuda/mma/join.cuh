// Joins the parts that decoding has split the keys into.
#pragma once

#include "backends/cuda/mma/registers.cuh"
#include "backends/cuda/mma/split.h"
#include "backends/cuda/normaliser.cuh"
#include "backends/cuda/runtime/launch.cuh"

namespace maskfuse::cuda {
namespace {  // Each family has its own kernel, for the cards that it is built for.

inline constexpr int kJoinedChannels = 4 * kWarpSize;

struct Join {
  ConstView parts;
  Split split;
  ConstView sinks;
  float unit;
  float gain;
  View out;
  View lse;
};

/// A warp joins one of a row's `slabs`, and each lane has four of its channels.
template <class T>
__global__ void join_parts(const Join join, int slabs) {
  const int64_t number = warp_number() / slabs;
  const auto [sample, head, query] = row_at(number, join.out.shape);
  if (sample >= join.out.shape[0]) return;
  const int64_t queries = join.out.shape[2];
  const float2* const sums = join.split.sums + (number - query) * join.split.parts + query;

  constexpr int kRounds = kMaxParts / kWarpSize;
  float2 own[kRounds];
  float peak = -kInfinity<float>;
  unrolled<kRounds>([&](int round) {
    const int part = round * kWarpSize + lane();
    own[round] = part < join.split.parts ? sums[part * queries] : float2{};
    if (own[round].y != 0.0F) peak = fmaxf(peak, own[round].x);
  });
  peak = max_across<kWarpSize>(peak);

  const int channel =
      static_cast<int>(warp_number() - number * slabs) * kJoinedChannels + 4 * lane();
  const bool has_channels = channel < join.out.shape[3];
  const float* const rows = address_of<const float>(join.parts, sample, head, query, channel);
  float total = 0.0F;
  std::conditional_t<sizeof(T) == 4, double, float> sum[4] = {};  // Or float32 would drift.
  unrolled<kRounds>([&](int round) {
    const bool counts = own[round].y != 0.0F;
    const float own_weight = counts ? expf((own[round].x - peak) * join.unit) : 0.0F;
    total += sum_across<kWarpSize>(own_weight * own[round].y);
    const uint32_t counted = __ballot_sync(kWholeWarp, counts);
    if (counted == 0) return;
    constexpr int kLoadsInFlight = 16;
    for (int first = 0; first < kWarpSize && counted >> first != 0; first += kLoadsInFlight) {
      float4 values[kLoadsInFlight] = {};
      unrolled<kLoadsInFlight>([&](int i) {
        if (!has_channels || (counted >> (first + i) & 1) == 0) return;
        const int64_t row = (round * kWarpSize + first + i) * queries;
        values[i] = *reinterpret_cast<const float4*>(rows + row * join.parts.strides[2]);
      });
      unrolled<kLoadsInFlight>([&](int i) {
        const float weight = __shfl_sync(kWholeWarp, own_weight, first + i);
        const float terms[4] = {values[i].x, values[i].y, values[i].z, values[i].w};
        unrolled<4>([&](int c) { sum[c] += weight * terms[c]; });
      });
    }
  });

  const Normaliser<float> normaliser(times(peak, join.unit), total,
                                     sink_of<float>(join.sinks, head));
  const float factor = normaliser.factor * join.gain;
  if (has_channels) {
    T* const own = address_of<T>(join.out, sample, head, query, channel);
    store_two(own, sum[0] * factor, sum[1] * factor);
    store_two(own + 2, sum[2] * factor, sum[3] * factor);
  }
  if (join.lse.data != nullptr && channel == 0) {
    *address_of<float>(join.lse, sample, head, query) = normaliser.lse;
  }
}

template <class T>
void join(const Session& session, const Join& arguments) {
  const int64_t slabs = ceil_div<int64_t>(arguments.out.shape[3], kJoinedChannels);
  launch(session, join_parts<T>, warps(row_count(arguments.out.shape) * slabs), arguments,
         static_cast<int>(slabs));
}

}  // namespace
}  // namespace maskfuse::cuda
