// How the backward pass is shared out, so that every sum belongs to one thread.
#pragma once

#include <vector>

#include "backends/cpu/tiles/partition.h"
#include "core/threads.h"

namespace maskfuse::cpu {

inline Range all_keys(const Problem& problem) { return {0, static_cast<int32_t>(problem.keys)}; }

/// Some blocks of one K/V head, over some of its keys.
struct BackwardTask {
  int64_t first_block;
  int64_t blocks;
  Range keys;
  bool for_queries = true;
  bool for_keys = true;
};

struct BackwardTasks {
  std::vector<BackwardTask> list;
  Sharing sharing;
};

/// Whole K/V heads, longest first. Those that would leave threads idle are split, and go last.
BackwardTasks backward_tasks(const Problem& problem, const Partition& partition);

}  // namespace maskfuse::cpu
