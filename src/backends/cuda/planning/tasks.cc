#include "backends/cuda/planning/tasks.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

namespace maskfuse::cuda {
namespace {

constexpr int64_t kTaskOverhead = 1;  // In tiles.

// How many of the longest task each worker has left to do when sorting by length takes over.
constexpr int64_t kSortedRounds = 2;

/// The tiles of each task of one sample and K/V head, in the order of their numbers.
void count_tiles(Pass pass, const TaskGrid& grid, const Task& slice, int32_t group,
                 const Strips& strips, std::span<uint32_t> counts) {
  const int32_t distinct = strips.slices.head_stride == 0 ? 1 : group;
  for (uint32_t step = 0; step < grid.blocks; ++step) {
    const auto block = static_cast<int32_t>(grid.last_block_first ? grid.blocks - 1 - step : step);
    const std::span own = counts.subspan(size_t{step} * grid.members, grid.members);
    uint32_t total = 0;
    for (int32_t member = 0; member < distinct; ++member) {
      const int32_t tiles = strips.of(slice.sample, slice.kv_head * group + member, block).tiles();
      total += tiles;
      if (pass == Pass::kForward) own[member] = tiles;
    }
    if (pass == Pass::kBackward) own[0] = total * (group / distinct);
    if (distinct == 1) std::ranges::fill(own.subspan(1), own[0]);
  }
}

/// Stably, by counting.
void sort_longest_first(std::span<uint32_t> numbers, std::span<const uint32_t> tiles,
                        uint32_t longest) {
  std::vector<uint32_t> places(longest + 1);
  for (const uint32_t count : tiles) ++places[longest - count];
  std::exclusive_scan(places.begin(), places.end(), places.begin(), 0U);
  const std::vector unsorted(numbers.begin(), numbers.end());
  for (size_t i = 0; i < unsorted.size(); ++i) numbers[places[longest - tiles[i]]++] = unsorted[i];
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
  std::vector<uint32_t> order(grid.count());
  std::vector<uint32_t> tiles(grid.count());
  std::vector<uint32_t> of_slice(size_t{grid.blocks} * grid.members);
  size_t taken = 0;
  uint32_t number = 0;
  uint32_t longest = 0;
  for (Task slice{}; number < grid.count(); ++slice.sample) {
    for (slice.kv_head = 0; std::cmp_less(slice.kv_head, grid.kv_heads); ++slice.kv_head) {
      if (number == 0 || strips.slices.head_stride != 0 ||
          (slice.kv_head == 0 && strips.slices.sample_stride != 0)) {
        count_tiles(pass, grid, slice, group, strips, of_slice);
        longest = std::max(longest, std::ranges::max(of_slice));
      }
      for (const uint32_t count : of_slice) {
        order[taken] = number++;
        tiles[taken] = count;
        taken += count > 0 || pass == Pass::kBackward ? 1 : 0;
      }
    }
  }
  order.resize(taken);

  size_t tail = taken;
  for (int64_t left = kSortedRounds * workers * (longest + kTaskOverhead); left > 0 && tail > 0;) {
    left -= tiles[--tail] + kTaskOverhead;
  }
  sort_longest_first(std::span(order).subspan(tail), std::span(tiles).subspan(tail, taken - tail),
                     longest);
  return order;
}

}  // namespace maskfuse::cuda
