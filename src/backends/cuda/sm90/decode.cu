// Decoding is bound by memory. So a task takes all the queries that read a K/V head, which is then
// read once, and a part of its keys, so that a few long samples fill the device.
#include "backends/cuda/sm90/forward_kernel.cuh"
#include "backends/cuda/sm90/variants.cuh"

namespace maskfuse::cuda::sm90 {
namespace {

struct Join {
  ConstView parts;
  Split split;
  ConstView sinks;
  float unit;
  float gain;
  View out;
  View lse;
};

/// A warp joins one row, and each lane has four of its channels.
template <class T>
__global__ void join_parts(const Join join) {
  const int64_t number = warp_number();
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

  const int channel = 4 * lane();
  const bool has_channels = channel < join.out.shape[3];
  const float* const rows = address_of<const float>(join.parts, sample, head, query, channel);
  float total = 0.0F;
  float4 sum = {};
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
        sum = {fmaf(weight, values[i].x, sum.x), fmaf(weight, values[i].y, sum.y),
               fmaf(weight, values[i].z, sum.z), fmaf(weight, values[i].w, sum.w)};
      });
    }
  });

  const Normaliser<float> normaliser(times(peak, join.unit), total,
                                     sink_of<float>(join.sinks, head));
  const float factor = normaliser.factor * join.gain;
  if (has_channels) {
    *reinterpret_cast<uint2*>(address_of<T>(join.out, sample, head, query, channel)) = {
        pack<T>(sum.x * factor, sum.y * factor), pack<T>(sum.z * factor, sum.w * factor)};
  }
  if (join.lse.data != nullptr && lane() == 0) {
    *address_of<float>(join.lse, sample, head, query) = normaliser.lse;
  }
}

}  // namespace

void launch_decode(Session& session, const Variant& variant, const ForwardArguments& arguments,
                   const View& out) {
  const Call& call = arguments.call;
  with_types(variant, [&]<class T, int kChannels>() {
    launch_forward_kernel<ForwardLayout<T, kChannels, true, true>>(session, arguments);
    launch(session, join_parts<T>, warps(row_count(out.shape)),
           Join{arguments.out, arguments.split, call.scoring.sinks, arguments.units.unit,
                static_cast<float>(call.scoring.dropout.gain), out, arguments.lse});
  });
}

}  // namespace maskfuse::cuda::sm90
