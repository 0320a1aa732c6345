#include "backends/cuda/planning/scheduler.h"

#include "backends/cuda/planning/scan.h"
#include "backends/cuda/planning/strip_list.h"
#include "backends/cuda/runtime/resident.h"
#include "core/text.h"

namespace maskfuse::cuda {
namespace {

std::shared_ptr<const Plan> host_plan(const Problem& problem) {
  return Plan::of("attention", *problem.mask, problem.mask_shape());
}

PlanView upload(Session& session, const Plan& plan) {
  return resident<PlanView>(session, plan, {}, [&](PlanView& view, Parcel& parcel) {
    view = plan.view();
    parcel.add(view.rows, plan.rows());
    parcel.add(view.spans, plan.spans());
    parcel.add(view.pool, plan.pool());
  });
}

void pack(const StripList& list, Strips& strips, Parcel& parcel) {
  strips = list.view();
  parcel.add(strips.index, list.index);
  parcel.add(strips.runs, list.runs);
}

TaskGrid grid_of(const Problem& problem, const Tiling& tiling) {
  const int64_t blocks = tiling.pass == Pass::kForward
                             ? ceil_div<int64_t>(problem.queries, tiling.queries)
                             : ceil_div<int64_t>(problem.keys, tiling.keys);
  if (problem.batch * problem.heads * blocks > INT32_MAX) {
    fail("attention: ", problem.batch, " samples of ", problem.heads,
         " heads are more than one call on a GPU can take; split the batch");
  }
  return task_grid(tiling.pass, problem.batch, problem.kv_heads, problem.group(),
                   static_cast<int32_t>(blocks));
}

Schedule schedule_on_host(Session& session, const Problem& problem, const Tiling& tiling) {
  const auto plan = host_plan(problem);
  const TaskGrid grid = grid_of(problem, tiling);
  const auto both = [](int64_t high, int64_t low) { return high << 32 | low; };
  const std::array variant = {both(tiling.queries, tiling.keys),
                              both(problem.batch, static_cast<int>(tiling.pass)),
                              both(problem.heads, problem.kv_heads)};

  auto result = resident<Schedule>(session, *plan, variant, [&](Schedule& made, Parcel& parcel) {
    StripList strips = strips_by_query(*plan, tiling);
    pack(strips, made.by_query, parcel);
    if (tiling.pass == Pass::kBackward) {
      strips = strips_by_key(*plan, tiling, strips);
      pack(strips, made.by_key, parcel);
      parcel.add(made.seen, seen_keys(*plan, tiling));
    }
    const std::vector<uint32_t> order =
        task_order(tiling.pass, grid, static_cast<int32_t>(problem.group()), strips.view(),
                   session.multiprocessors());
    made.grid = grid;
    made.tasks = static_cast<uint32_t>(order.size());
    parcel.add(made.order, order);
    // Graphs share their copy, and may be replayed at the same time.
    if (!session.queue().capturing) parcel.add(made.counter, std::array<uint32_t, 1>{});
  });
  result.plan = upload(session, *plan);
  return result;
}

}  // namespace

PlanView plan_for(Session& session, const Problem& problem) {
  if (const Scan* scan = scan_for(session, problem)) return scan->plan;
  return upload(session, *host_plan(problem));
}

Schedule schedule_for(Session& session, const Problem& problem, const Tiling& tiling) {
  const Scan* scan = scan_for(session, problem);
  if (scan == nullptr) return schedule_on_host(session, problem, tiling);
  Schedule schedule = survey(session, *scan, problem.queries, tiling);
  schedule.grid = grid_of(problem, tiling);
  schedule.tasks = schedule.grid.count();
  return schedule;
}

}  // namespace maskfuse::cuda
