// A task is one strip's work, which one thread block does. Tasks that read the same memory have
// neighbouring numbers, so that they run together and share it in the L2 cache.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/cuda/planning/strips.h"

namespace maskfuse::cuda {

struct Task {
  int32_t sample;
  int32_t kv_head;
  int32_t block;
  int32_t member;  ///< Which of the tasks that share the other three.
};

struct TaskGrid {
  uint32_t batch = 0;
  uint32_t kv_heads = 0;
  uint32_t blocks = 0;
  uint32_t members = 1;
  bool last_block_first = false;

  MASKFUSE_PORTABLE uint32_t count() const { return batch * kv_heads * blocks * members; }

  MASKFUSE_PORTABLE Task operator[](uint32_t number) const {
    const uint32_t strip = number / members;
    const uint32_t slice = strip / blocks;
    const uint32_t block = strip % blocks;
    return {static_cast<int32_t>(slice / kv_heads), static_cast<int32_t>(slice % kv_heads),
            static_cast<int32_t>(last_block_first ? blocks - 1 - block : block),
            static_cast<int32_t>(number % members)};
  }
};

/// Forward has a task for each block of queries and query head. Backward has one for each block of
/// keys and K/V head, which sums over the `group` query heads that read it.
TaskGrid task_grid(Pass pass, int64_t batch, int64_t kv_heads, int64_t group, int32_t blocks);

/// The numbers of the tasks, in the order in which `workers` thread blocks should take them: their
/// own, except that the last ones go longest first, so that all workers end together. Forward's
/// empty tasks are left out, since idle warps see to those.
std::vector<uint32_t> task_order(Pass pass, const TaskGrid& grid, int32_t group,
                                 const Strips& strips, int workers);

}  // namespace maskfuse::cuda
