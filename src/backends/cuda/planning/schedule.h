#pragma once

#include "backends/cuda/planning/strips.h"
#include "backends/cuda/planning/tasks.h"
#include "plan/plan_view.h"

namespace maskfuse::cuda {

/// A plan and the tiles to visit under it, in device memory.
struct Schedule {
  PlanView plan;
  Strips by_query;
  Strips by_key;               ///< Backward only.
  const Word* seen = nullptr;  ///< Backward only: see `seen_keys`.

  /// For each strip of `by_query`, if its tiles start at edges.
  const Corner* corners = nullptr;

  TaskGrid grid;
  const uint32_t* order = nullptr;  ///< Task numbers. Without them, tasks run in the grid's order.
  uint32_t tasks = 0;

  /// A zero that only this stream's kernels use, and that each leaves as it found it; or null.
  uint32_t* counter = nullptr;

  MASKFUSE_PORTABLE Task task(uint32_t ticket) const {
    return grid[order != nullptr ? order[ticket] : ticket];
  }
};

}  // namespace maskfuse::cuda
