// With P the probabilities, d score = P · (dP − baseline), where baseline = out · d out − d lse.
#pragma once

#include "backends/cuda/runtime/session.h"
#include "maskfuse/attention.h"
#include "plan/plan_view.h"

namespace maskfuse::cuda::plain {

/// Each row's baseline, as an array [B, H, Lq] of the wide dtype in scratch memory.
ConstView baselines(Session& session, const PlanView& plan, const Upstream& upstream);

}  // namespace maskfuse::cuda::plain
