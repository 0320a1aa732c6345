#include "backends/cpu/forward/partial.h"

namespace maskfuse::cpu {

template <class Real>
void join(const Kernels<Real>& kernels, Partial<Real>& into, const Partial<Real>& other) {
  for (Word lanes = other.lanes; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    RowSum<Real> row = into.row(lane);
    const bool is_first = row.total == 0;
    const auto factors = row.join(other.row(lane), other.softmax.unit);
    into.softmax.peak[lane] = row.peak;
    into.softmax.total[lane] = row.total;
    if (is_first) {
      std::copy(other.sums[lane], other.sums[lane + 1], into.sums[lane]);
    } else {
      kernels.blend(into.sums[lane], factors.own, other.sums[lane], factors.other, other.channels);
    }
  }
  if (other.lanes != 0) into.softmax.unit = other.softmax.unit;
  into.lanes |= other.lanes;
}

template <class Real>
void write_result(const Kernels<Real>& kernels, const Partial<Real>& partial, const Block& block,
                  const ConstView& sinks, const View& out, const std::optional<View>& lse) {
  block.for_each_head([&](int64_t head, int first_lane) {
    const Real sink = sink_of<Real>(sinks, head);
    PerLane<Real> factors;
    for (int i = 0; i < block.queries.count; ++i) {
      const Normaliser<Real> lane = normaliser(partial, first_lane + i, sink);
      factors[i] = lane.factor;
      if (!lse) continue;
      *static_cast<Real*>(lse->at(block.sample, head, block.queries[i])) =
          lane.with_sink.total == 0 ? kHiddenScore : lane.with_sink.lse();
    }
    kernels.narrow(partial.sums.from(first_lane), factors.data(), block.rows(out, head));
  });
}

template void join(const Kernels<float>&, Partial<float>&, const Partial<float>&);
template void join(const Kernels<double>&, Partial<double>&, const Partial<double>&);
template void write_result(const Kernels<float>&, const Partial<float>&, const Block&,
                           const ConstView&, const View&, const std::optional<View>&);
template void write_result(const Kernels<double>&, const Partial<double>&, const Block&,
                           const ConstView&, const View&, const std::optional<View>&);

}  // namespace maskfuse::cpu
