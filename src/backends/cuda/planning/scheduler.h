// Brings a problem's plan to the device, with the tiles to visit under it.
#pragma once

#include "backends/cuda/planning/schedule.h"
#include "backends/cuda/runtime/session.h"
#include "backends/kernel.h"

namespace maskfuse::cuda {

PlanView upload(Session& session, const Plan& plan);
PlanView upload(Session& session, const Outline& outline);

Schedule schedule_for(Session& session, const Problem& problem, const Tiling& tiling);

/// The tiles that forward visits, for a problem that has a `plan`.
Work tiled_work(const Problem& problem, const Tiling& tiling);

}  // namespace maskfuse::cuda
