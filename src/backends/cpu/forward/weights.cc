// The weights themselves: one pass to learn each row's peak and total, and a second to write them.
#include "backends/cpu/cpu.h"
#include "backends/cpu/forward/attender.h"
#include "backends/cpu/tiles/partition.h"
#include "backends/cpu/tiles/tiler.h"
#include "core/threads.h"

namespace maskfuse::cpu {
namespace {

/// Only the visible weights of a row that has a NaN are NaN.
template <class Real>
void write_row(const Kernels<Real>& simd, const Tile& tile, Matrix<Real> weights, Real factor,
               const Rows& row) {
  if (std::isnan(factor)) {
    for (Real& weight : std::span(weights.data, tile.size())) weight = is_mark(weight) ? 0 : factor;
    factor = 1;
  }
  tile.keys.for_each_run([&](int at, Range keys) {
    simd.narrow(weights.from(0, at), &factor, row.columns(keys.begin, keys.size()));
  });
}

template <class Real>
void write_block(const Problem& problem, const Kernels<Real>& simd, const Visit& visit,
                 Scorer<Real>& scorer, const Partial<Real>& partial, Matrix<Real> by_lane,
                 const View& weights) {
  const Block& block = visit.block;
  PerLane<Real> factors;
  block.for_each_lane([&](int lane, int64_t head, int64_t) {
    factors[lane] = normaliser(partial, lane, sink_of<Real>(problem.scoring.sinks, head)).factor;
  });
  // Its peaks are final, so updating it leaves them as they are.
  Softmax<Real> softmax = partial.softmax;
  for (int t = 0; t < visit.tiles->size(); ++t) {
    const Tile tile = (*visit.tiles)[t];
    const Patch patch = scorer.score(tile, true);
    scorer.weigh(patch, softmax, true);
    simd.transpose(scorer.scores().from(0, patch.first_lane), tile.size(),
                   patch.end_lane - patch.first_lane, by_lane.from(patch.first_lane));
    block.for_each_lane([&](int lane, int64_t head, int64_t query) {
      if (!has_lane(tile.lanes, lane)) return;
      write_row(simd, tile, by_lane.from(lane), factors[lane],
                rows_of(weights, block.sample, head, query, 1));
    });
  }
}

template <class Real>
void write_weights(const Problem& problem, const View& weights) {
  const Kernels<Real>& simd = kernels<Real>(problem.q.dtype);
  const Partition partition(problem);
  const auto store = TileStore::of(problem, simd.engine.tiling);
  share_tasks({partition.size(), partition.cost(problem.keys), problem.threads}, [&](Tasks& tasks) {
    Attender<Real> attender(problem, simd, Layout::kKeyMajor);
    Tiler tiler(problem, *store);
    Partial<Real> partial(0);
    const Scratch<Real> by_lane(kBlockLanes, kTileKeys + kWidestVector);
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

}  // namespace

void weights(const Problem& problem, const View& weights) {
  with_real(problem.q.dtype, [&]<class Real>(Real) { write_weights<Real>(problem, weights); });
}

}  // namespace maskfuse::cpu
