#include "backends/cpu/backward/bias_gradient.h"

#include "backends/cpu/tiles/tiler.h"
#include "core/elements.h"
#include "core/threads.h"

namespace maskfuse::cpu {
namespace {

using Axes = std::array<int64_t, 3>;  // Samples, heads and blocks of queries.

int64_t product_of(const Axes& axes) { return axes[0] * axes[1] * axes[2]; }

/// Each axis takes its index from the task if the bias has that axis, and else from the turn.
Block block_of(const Partition& partition, const Axes& all, const Axes& owned, int64_t task,
               int64_t turn) {
  Axes index;
  for (int axis = 2; axis >= 0; --axis) {
    int64_t& digits = owned[axis] == 1 ? turn : task;
    index[axis] = digits % all[axis];
    digits /= all[axis];
  }
  return partition.of_one_head(index[0], index[1], index[2]);
}

}  // namespace

template <class Real>
void write_bias_gradient(const BackwardCall<Real>& call) {
  const Problem& problem = call.problem;
  const View& d_bias = *call.gradients.d_bias;
  if (d_bias.empty()) return;
  fill_zero(d_bias);
  const Axes all = {problem.batch, problem.heads, call.partition.per_head()};
  const Axes owned = {d_bias.shape[0], d_bias.shape[1], d_bias.shape[2] == 1 ? 1 : all[2]};
  const int64_t turns = product_of(all) / product_of(owned);
  // If their blocks hold other queries, two turns that ran at once would write to the same rows.
  const int64_t together = call.partition.is_uniform() || owned[2] == 1 ? turns : 1;
  const double cost = call.partition.cost(problem.keys) * static_cast<double>(together);
  InterruptPoll poll;
  for (int64_t first = 0; first < turns; first += together) {
    share_tasks({product_of(owned), cost, problem.threads}, [&](Tasks& tasks) {
      Differentiator<Real> differentiator(call);
      Tiler tiler(problem, *call.store);
      while (const auto task = tasks.next()) {
        for (int64_t turn = first; turn < first + together && tasks.go_on(); ++turn) {
          differentiator.start(tiler.visit(block_of(call.partition, all, owned, *task, turn)));
          differentiator.run({});
        }
      }
    });
    poll();
  }
}

template void write_bias_gradient(const BackwardCall<float>&);
template void write_bias_gradient(const BackwardCall<double>&);

}  // namespace maskfuse::cpu
