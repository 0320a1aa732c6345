// Brings a problem's plan to the device, with the tiles to visit under it.
#pragma once

#include "cuda/runtime/session.h"
#include "cuda/schedule/schedule.h"
#include "plan/problem.h"

namespace maskfuse::cuda {

PlanView plan_for(Session& session, const Problem& problem);

Schedule schedule_for(Session& session, const Problem& problem, const Tiling& tiling);

}  // namespace maskfuse::cuda
