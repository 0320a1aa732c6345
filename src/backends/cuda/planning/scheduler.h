// Brings a problem's plan to the device, with the tiles to visit under it.
#pragma once

#include "backends/cuda/planning/schedule.h"
#include "backends/cuda/runtime/session.h"
#include "plan/problem.h"

namespace maskfuse::cuda {

PlanView plan_for(Session& session, const Problem& problem);

Schedule schedule_for(Session& session, const Problem& problem, const Tiling& tiling);

}  // namespace maskfuse::cuda
