// Counts the pairs in the tiles that forward would visit.
#include "backends/cpu/cpu.h"
#include "backends/cpu/scorer.h"
#include "backends/cpu/tiles/partition.h"
#include "backends/cpu/tiles/tiler.h"
#include "core/text.h"
#include "core/threads.h"
#include "maskfuse/runtime.h"

namespace maskfuse::cpu {
namespace {

template <class Real>
Work count_work(const Problem& problem) {
  const Kernels<Real>& simd = kernels<Real>(problem.q.dtype);
  const Partition partition(problem);
  const Layout layout = forward_layout(problem, simd);
  const auto store = TileStore::of(problem, simd.tiling(layout));
  Tiler tiler(problem, *store);
  InterruptPoll poll;
  int64_t pairs = 0;
  bool gathers = false;
  for (int64_t index = 0; index < partition.size(); ++index) {
    const auto [block, list] = tiler.visit(partition[index]);
    for (int t = 0; t < list->size(); ++t) {
      const Tile tile = (*list)[t];
      pairs += int64_t{tile.size()} * simd.computed_lanes(layout, block, tile).size();
    }
    gathers |= list->is_gathered();
    poll.after(list->keys());
  }
  return {pairs, concat(simd_target(), layout == Layout::kLaneMajor ? ", streamed" : ", tiled",
                        partition.reorders() ? ", queries reordered" : "",
                        gathers ? ", keys gathered" : "")};
}

}  // namespace

Work work(const Problem& problem) {
  return with_real(problem.q.dtype, [&]<class Real>(Real) { return count_work<Real>(problem); });
}

}  // namespace maskfuse::cpu
