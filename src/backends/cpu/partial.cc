#include "backends/cpu/partial.h"

namespace maskfuse::cpu {

void join(const Kernels& kernels, Partial& into, const Partial& other) {
  for (Word lanes = other.lanes; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    float& peak = into.softmax.peak[lane];
    float& total = into.softmax.total[lane];
    if ((into.lanes >> lane & 1) == 0) {
      peak = other.softmax.peak[lane];
      total = other.softmax.total[lane];
      std::copy(other.sums[lane], other.sums[lane + 1], into.sums[lane]);
      continue;
    }
    const float top = std::max(peak, other.softmax.peak[lane]);
    const float keep = std::exp((peak - top) * other.softmax.unit);
    const float factor = std::exp((other.softmax.peak[lane] - top) * other.softmax.unit);
    peak = top;
    total = total * keep + other.softmax.total[lane] * factor;
    kernels.blend(into.sums[lane], keep, other.sums[lane], factor, other.channels);
  }
  if (other.lanes != 0) into.softmax.unit = other.softmax.unit;
  into.lanes |= other.lanes;
}

void write_result(const Kernels& kernels, const Partial& partial, const Block& block,
                  const ConstView& sinks, const View& out, const std::optional<View>& lse) {
  block.for_each_head([&](int64_t head, int first_lane) {
    const float sink = sink_of(sinks, head);
    PerLane<float> factors;
    for (int i = 0; i < block.queries; ++i) {
      const Normaliser lane = normaliser(partial, first_lane + i, sink);
      factors[i] = lane.factor;
      if (!lse) continue;
      *static_cast<float*>(lse->at(block.sample, head, block.first_query + i)) =
          lane.peak + std::log(lane.total);
    }
    kernels.narrow(partial.sums.from(first_lane), factors.data(),
                   rows_of(out, block.sample, head, block.first_query, block.queries));
  });
}

}  // namespace maskfuse::cpu
