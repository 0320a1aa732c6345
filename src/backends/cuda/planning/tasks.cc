#include "backends/cuda/planning/tasks.h"

#include <algorithm>
#include <functional>

namespace maskfuse::cuda {
namespace {

constexpr int64_t kTaskOverhead = 1;  // In tiles.

// How many of the longest task each worker has left to do when sorting by length takes over.
constexpr int64_t kSortedRounds = 2;

int64_t tiles_of(Pass pass, const Task& task, int32_t group, const Strips& strips) {
  const auto tiles = [&](int32_t member) -> int64_t {
    return strips.of(task.sample, task.kv_head * group + member, task.block).tiles();
  };
  if (pass == Pass::kForward) return tiles(task.member);
  int64_t total = 0;
  for (int32_t member = 0; member < group; ++member) total += tiles(member);
  return total;
}

}  // namespace

TaskGrid task_grid(Pass pass, int64_t batch, int64_t kv_heads, int64_t group, int32_t blocks) {
  // Under a causal mask, the longest strips are the last queries' and the first keys'.
  const bool forward = pass == Pass::kForward;
  return {static_cast<uint32_t>(batch), static_cast<uint32_t>(kv_heads),
          static_cast<uint32_t>(blocks), static_cast<uint32_t>(forward ? group : 1), forward};
}

std::vector<uint32_t> task_order(Pass pass, const TaskGrid& grid, int32_t group,
                                 const Strips& strips, int workers) {
  std::vector<uint32_t> order;
  std::vector<int64_t> costs(grid.count());
  int64_t longest = 0;
  for (uint32_t number = 0; number < grid.count(); ++number) {
    const int64_t tiles = tiles_of(pass, grid[number], group, strips);
    if (tiles == 0 && pass == Pass::kForward) continue;
    order.push_back(number);
    costs[number] = tiles + kTaskOverhead;
    longest = std::max(longest, costs[number]);
  }

  auto tail = order.end();
  for (int64_t left = kSortedRounds * workers * longest; left > 0 && tail != order.begin();) {
    left -= costs[*--tail];
  }
  std::ranges::stable_sort(tail, order.end(), std::greater(),
                           [&](uint32_t number) { return costs[number]; });
  return order;
}

}  // namespace maskfuse::cuda
