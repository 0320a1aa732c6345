// The weights themselves: one pass to learn each row's peak and total, and a second to write them.
#include "backends/cpu/cpu.h"
#include "backends/cpu/forward/attender.h"
#include "backends/cpu/tiles/partition.h"
#include "backends/cpu/tiles/tiler.h"
#include "core/threads.h"

namespace maskfuse::cpu {
namespace {

/// Only the visible weights of a row that has a NaN are NaN.
void write_row(const Kernels& simd, const Tile& tile, Matrix weights, float factor,
               const Rows& row) {
  if (std::isnan(factor)) {
    for (float& weight : std::span(weights.data, tile.size()))
      weight = is_mark(weight) ? 0 : factor;
    factor = 1;
  }
  tile.keys.for_each_run([&](int at, Range keys) {
    simd.narrow(weights.from(0, at), &factor, row.columns(keys.begin, keys.size()));
  });
}

void write_block(const Problem& problem, const Kernels& simd, const Visit& visit, Scorer& scorer,
                 const Partial& partial, Matrix by_lane, const View& weights) {
  const Block& block = visit.block;
  PerLane<float> factors;
  block.for_each_lane([&](int lane, int64_t head, int64_t) {
    factors[lane] = normaliser(partial, lane, sink_of(problem.scoring.sinks, head)).factor;
  });
  // Its peaks are final, so updating it leaves them as they are.
  Softmax softmax = partial.softmax;
  for (int t = 0; t < visit.tiles->size(); ++t) {
    const Tile tile = (*visit.tiles)[t];
    const Patch patch = scorer.score(tile, true);
    simd.update_softmax(patch, softmax, true, scorer.scores());
    scorer.drop(patch, scorer.scores());
    simd.transpose(scorer.scores().from(0, patch.first_lane), tile.size(),
                   patch.end_lane - patch.first_lane, by_lane.from(patch.first_lane));
    block.for_each_lane([&](int lane, int64_t head, int64_t query) {
      if (!has_lane(tile.lanes, lane)) return;
      write_row(simd, tile, by_lane.from(lane), factors[lane],
                rows_of(weights, block.sample, head, query, 1));
    });
  }
}

}  // namespace

void weights(const Problem& problem, const View& weights) {
  const Kernels& simd = kernels();
  const Partition partition(problem);
  const auto store = TileStore::of(problem, {simd.width});
  share_tasks({partition.size(), partition.cost(problem.keys), problem.threads}, [&](Tasks& tasks) {
    Attender attender(problem, simd, Layout::kKeyMajor);
    Tiler tiler(problem, *store);
    Partial partial(0);
    const Scratch by_lane(kBlockLanes, kTileKeys + kWidestVector);
    while (const auto index = tasks.next()) {
      const Visit visit = tiler.visit(partition[*index]);
      visit.block.for_each_head(
          [&](int64_t head, int) { simd.narrow({}, nullptr, visit.block.rows(weights, head)); });
      attender.start(visit);
      attender.attend(visit.tiles->all(), partial);
      if (partial.lanes != 0)
        write_block(problem, simd, visit, attender.scorer(), partial, by_lane, weights);
    }
  });
}

}  // namespace maskfuse::cpu
