#include "backends/cpu/cpu.h"
#include "backends/cpu/forward/partial.h"
#include "backends/cpu/operands.h"
#include "core/threads.h"
#include "maskfuse/runtime.h"

namespace maskfuse::cpu {
namespace {

/// A part is a Partial whose peak is its log-sum-exp and whose total is 1.
template <class Real>
void read_part(const Kernels<Real>& simd, const ConstView& out, const ConstView& lse,
               const Block& block, Partial<Real>& part) {
  part.softmax.unit = 1;
  part.softmax.total.fill(1);
  part.lanes = 0;
  block.for_each_lane([&](int lane, int64_t head, int64_t query) {
    part.softmax.peak[lane] = row_number<Real>(lse, block.sample, head, query);
    part.lanes |= Word{part.softmax.peak[lane] != kHiddenScore} << lane;
  });
  simd.widen(block.rows(out, block.first_head), part.sums);
}

template <class Real>
void merge_in(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
              const View& lse) {
  const Kernels<Real>& simd = kernels<Real>(out.dtype);
  const int64_t heads = out.shape[1];
  const int64_t queries = out.shape[2];
  const int64_t blocks = ceil_div<int64_t>(queries, kBlockLanes);
  const int64_t count = out.shape[0] * heads * blocks;
  constexpr int64_t kCostOfMoving = 16;  // An element, in multiply-adds.
  const int64_t elements =
      std::min<int64_t>(queries, kBlockLanes) * (out.shape[3] + 1) * std::ssize(outs);
  const auto cost = static_cast<double>(kCostOfMoving * elements);
  share_tasks({count, cost, get_num_threads()}, [&](Tasks& tasks) {
    Partial<Real> joined(out.shape[3]);
    Partial<Real> part(out.shape[3]);
    while (const auto task = tasks.next()) {
      const int64_t slice = *task / blocks;
      const Block block = {.sample = slice / heads,
                           .first_head = slice % heads,
                           .heads = 1,
                           .queries = queries_of_block(*task % blocks, queries)};
      joined.lanes = 0;
      for (size_t p = 0; p < outs.size(); ++p) {
        read_part(simd, outs[p], lses[p], block, part);
        join(simd, joined, part);
      }
      write_result(simd, joined, block, {}, out, lse);
    }
  });
}

}  // namespace

void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse, const cuda::Context& /*context*/) {
  with_real(out.dtype, [&]<class Real>(Real) { merge_in<Real>(outs, lses, out, lse); });
}

}  // namespace maskfuse::cpu
