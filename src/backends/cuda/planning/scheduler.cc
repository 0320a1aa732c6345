#include "backends/cuda/planning/scheduler.h"

#include "backends/cuda/planning/scan.h"
#include "backends/cuda/planning/strip_list.h"
#include "backends/cuda/runtime/resident.h"
#include "core/text.h"

namespace maskfuse::cuda {
namespace {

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
  const Plan& plan = *problem.plan;
  const TaskGrid grid = grid_of(problem, tiling);
  const auto both = [](int64_t high, int64_t low) { return high << 32 | low; };
  const std::array variant = {both(tiling.queries, tiling.keys),
                              both(problem.batch, static_cast<int>(tiling.pass)),
                              both(problem.heads, problem.kv_heads)};

  auto result =
      resident<Schedule>(session, plan.derived(), variant, [&](Schedule& made, Parcel& parcel) {
        StripList strips = strips_by_query(plan, tiling);
        pack(strips, made.by_query, parcel);
        if (tiling.pass == Pass::kBackward) {
          strips = strips_by_key(plan, tiling, strips);
          pack(strips, made.by_key, parcel);
          parcel.add(made.seen, seen_keys(plan, tiling));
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
  result.plan = upload(session, plan);
  return result;
}

}  // namespace

PlanView upload(Session& session, const Plan& plan) {
  return resident<PlanView>(session, plan.derived(), {}, [&](PlanView& view, Parcel& parcel) {
    view = plan.view();
    parcel.add(view.rows, plan.rows());
    parcel.add(view.spans, plan.spans());
    parcel.add(view.pool, plan.pool());
  });
}

Schedule schedule_for(Session& session, const Problem& problem, const Tiling& tiling) {
  if (problem.scan == nullptr) return schedule_on_host(session, problem, tiling);
  Schedule schedule = survey(session, *problem.scan, problem.queries, tiling);
  schedule.grid = grid_of(problem, tiling);
  schedule.tasks = schedule.grid.count();
  return schedule;
}

Work tiled_work(const Problem& problem, const Tiling& tiling) {
  const StripList list = strips_by_query(*problem.plan, tiling);
  int64_t tiles = 0;
  for (const StripIndex& strip : list.index) {
    tiles += Strip{list.runs.data() + strip.first, strip.count}.tiles();
  }
  const MaskShape& planned = problem.plan->shape();
  tiles *= problem.batch / planned.batch * (problem.heads / planned.heads);
  return {tiles * tiling.queries * tiling.keys,
          concat("tiles of ", tiling.queries, " x ", tiling.keys)};
}

}  // namespace maskfuse::cuda
