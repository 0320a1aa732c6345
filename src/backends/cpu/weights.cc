// The weights themselves: one pass to learn each row's peak and total, and a second to write them.
#include "backends/cpu/attender.h"
#include "backends/cpu/cpu.h"
#include "backends/cpu/tiler.h"
#include "core/threads.h"

namespace maskfuse::cpu {
namespace {

void write_block(const Problem& problem, const Kernels& simd, const Block& block,
                 const TileList& tiles, Scorer& scorer, const Partial& partial, Matrix by_lane,
                 const View& weights) {
  PerLane<float> factors;
  block.for_each_lane([&](int lane, int64_t head, int64_t) {
    factors[lane] = normaliser(partial, lane, sink_of(problem.scoring.sinks, head)).factor;
  });
  Softmax softmax =
      partial.softmax;  // Its peaks are final, so updating it leaves them as they are.
  for (const Tile& tile : tiles.tiles()) {
    const Patch patch = scorer.score(tile, true);
    simd.update_softmax(patch, softmax, true, scorer.scores());
    scorer.drop(patch, scorer.scores());
    simd.transpose(scorer.scores().from(0, patch.first_lane), tile.size(),
                   patch.end_lane - patch.first_lane, by_lane.from(patch.first_lane));
    block.for_each_lane([&](int lane, int64_t head, int64_t query) {
      if ((tile.lanes >> lane & 1) == 0) return;
      float factor = factors[lane];
      if (std::isnan(factor)) {  // Only the visible weights of such a row are NaN.
        for (float& weight : std::span(by_lane[lane], tile.size()))
          weight = is_mark(weight) ? 0 : factor;
        factor = 1;
      }
      simd.narrow(by_lane.from(lane), &factor,
                  window_of(weights, block.sample, head, query, 1, tile.begin, tile.size()));
    });
  }
}

}  // namespace

void weights(const Problem& problem, const View& weights) {
  const Kernels& simd = kernels();
  const Partition partition(problem);
  const auto store = TileStore::of(problem, {simd.width});
  const int64_t count = problem.batch * partition.per_sample();
  share_tasks({count, partition.cost(problem.keys), problem.threads}, [&](Tasks& tasks) {
    Attender attender(problem, simd, Layout::kKeyMajor);
    Tiler tiler(problem, *store);
    Partial partial(0);
    const Scratch by_lane(kBlockLanes, kTileKeys);
    while (const auto index = tasks.next()) {
      const Block block = partition[*index];
      View own = weights;
      own.data = weights.at(block.sample, block.first_head, block.first_query);
      own.shape = {1, block.heads, block.queries, problem.keys};
      fill_zero(own);
      const Visit visit = tiler.visit(block, all_keys(problem));
      attender.attend(visit, partial);
      if (partial.lanes != 0)
        write_block(problem, simd, block, *visit.tiles, attender.scorer(), partial, by_lane,
                    weights);
    }
  });
}

}  // namespace maskfuse::cpu
