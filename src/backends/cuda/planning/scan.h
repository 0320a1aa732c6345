// Dense masks that are on a device already. Their plans and schedules are made there too.
#pragma once

#include <memory>

#include "backends/cuda/planning/schedule.h"
#include "backends/cuda/runtime/session.h"
#include "plan/problem.h"

namespace maskfuse::cuda {

/// The plan of a bool array. Every row has one span, and words of its own for all keys.
struct Scan {
  Extents shape;  ///< [B, H, Q, K], with size 1 on the first three where they broadcast.
  PlanView plan;
  Queue queue;
  std::shared_ptr<void> memory;

  MASKFUSE_PORTABLE static int64_t words_per_row(int64_t keys) {
    return ceil_div<int64_t>(keys, kWordBits);
  }
};

Scan scan_rows(Session& session, const ConstView& array);

/// A mask whose plan is on the device, where work on the session's queue has written it.
Mask mask_of(const Session& session, Scan scan);

/// A schedule without its tasks, in scratch memory.
Schedule survey(Session& session, const Scan& scan, int64_t queries, const Tiling& tiling);

}  // namespace maskfuse::cuda
