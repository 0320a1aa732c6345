#include "backends/cpu/bias_gradient.h"

#include "backends/cpu/differentiator.h"
#include "backends/cpu/tiler.h"
#include "core/elements.h"
#include "core/threads.h"

namespace maskfuse::cpu {
namespace {

using Axes = std::array<int64_t, 3>;  // Samples, heads and blocks of queries.

int64_t product_of(const Axes& axes) { return axes[0] * axes[1] * axes[2]; }

/// Each axis takes its index from the task if the bias has that axis, and else from the turn.
Block block_of(const Problem& problem, const Axes& all, const Axes& owned, int64_t task,
               int64_t turn) {
  Axes index;
  for (int axis = 2; axis >= 0; --axis) {
    int64_t& digits = owned[axis] == 1 ? turn : task;
    index[axis] = digits % all[axis];
    digits /= all[axis];
  }
  return Block::of_one_head(index[0], index[1], problem.group(), index[2], problem.queries);
}

}  // namespace

void write_bias_gradient(const Problem& problem, const Kernels& kernels, const Upstream& upstream,
                         const Gradients& gradients) {
  const View& d_bias = *gradients.d_bias;
  if (d_bias.empty()) return;
  fill_zero(d_bias);
  const Axes all = {problem.batch, problem.heads, ceil_div<int64_t>(problem.queries, kBlockLanes)};
  const Axes owned = {d_bias.shape[0], d_bias.shape[1], d_bias.shape[2] == 1 ? 1 : all[2]};
  const int64_t turns = product_of(all) / product_of(owned);
  const double cost = Partition(problem).cost(problem.keys) * static_cast<double>(turns);
  const auto store = TileStore::of(problem, {kernels.width});
  share_tasks({product_of(owned), cost, problem.threads}, [&](Tasks& tasks) {
    Differentiator differentiator(problem, kernels, upstream, gradients);
    Tiler tiler(problem, *store);
    while (const auto task = tasks.next()) {
      for (int64_t turn = 0; turn < turns && tasks.go_on(); ++turn) {
        const Block block = block_of(problem, all, owned, *task, turn);
        differentiator.run(tiler.visit(block, all_keys(problem)), {.d_bias = true});
      }
    }
  });
}

}  // namespace maskfuse::cpu
