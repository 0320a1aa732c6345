#include "backends/cuda/planning/scheduler.h"

#include "backends/cuda/planning/scan.h"
#include "backends/cuda/planning/strip_list.h"
#include "backends/cuda/runtime/resident.h"
#include "core/text.h"

namespace maskfuse::cuda {
namespace {

// Fewer rows than this are written out sooner than a kernel is launched.
constexpr int64_t kFewRows = 256;

void pack(const StripList& list, Strips& strips, Parcel& parcel) {
  strips = list.view();
  parcel.add(strips.index, list.index);
  parcel.add(strips.runs, list.runs);
}

TaskGrid grid_of(const Problem& problem, Pass pass, int32_t blocks) {
  if (problem.batch * problem.heads * blocks > INT32_MAX) {
    fail("attention: ", problem.batch, " samples of ", problem.heads,
         " heads are more than one call on a GPU can take; split the batch");
  }
  return task_grid(pass, problem.batch, problem.kv_heads, problem.group(), blocks);
}

template <class AnyPlan>
Schedule schedule_on_host(Session& session, const Problem& problem, const AnyPlan& plan,
                          const Tiling& tiling) {
  const std::array variant = {tiling.key(), problem.batch, problem.heads << 32 | problem.kv_heads};

  auto result =
      resident<Schedule>(session, plan.derived(), variant, [&](Schedule& made, Parcel& parcel) {
        StripList strips = strips_by_query(plan, tiling);
        pack(strips, made.by_query, parcel);
        if (!strips.corners.empty()) parcel.add(made.corners, strips.corners);
        if (tiling.pass == Pass::kBackward) {
          strips = strips_by_key(plan.shape(), tiling, strips);
          pack(strips, made.by_key, parcel);
          parcel.add(made.seen, seen_keys(plan, tiling));
        }
        made.grid = grid_of(problem, tiling.pass, strips.blocks);
        const std::vector<uint32_t> order =
            task_order(tiling.pass, made.grid, static_cast<int32_t>(problem.group()), strips.view(),
                       session.multiprocessors());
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

PlanView upload(Session& session, const Outline& outline) {
  struct Written {
    OutlineView outline;
    Row* rows;
    Span* spans;
  };
  const OutlineView view = outline.view();
  const int64_t count = outline.shape().batch * view.rows;
  const auto written =
      resident<Written>(session, outline.derived(), {}, [&](Written& made, Parcel& parcel) {
        // Graphs share their copy, so it cannot wait for a kernel in one of them.
        if (count < kFewRows || session.queue().capturing) {
          std::vector<Row> rows(count);
          std::vector<Span> spans(count * view.layers);
          for (int64_t row = 0; row < count; ++row) view.write_row(row, rows.data(), spans.data());
          parcel.add(made.rows, rows);
          return parcel.add(made.spans, spans);
        }
        made.outline = view;
        parcel.add(made.outline.bands, outline.bands());
        parcel.add(made.outline.starts, outline.starts());
        parcel.add_room(made.rows, count);
        parcel.add_room(made.spans, count * view.layers);
        parcel.on_arrival = [&] {
          write_rows(session, made.outline, count, made.rows, made.spans);
        };
      });
  return PlanView::of(written.rows, written.spans, nullptr, outline.shape().batch, 1, view.rows);
}

Schedule schedule_for(Session& session, const Problem& problem, const Tiling& tiling) {
  if (problem.outline) return schedule_on_host(session, problem, *problem.outline, tiling);
  if (!problem.scan) return schedule_on_host(session, problem, *problem.plan, tiling);
  Schedule schedule = survey(session, *problem.scan, problem.queries, tiling);
  const Strips& strips = tiling.pass == Pass::kForward ? schedule.by_query : schedule.by_key;
  schedule.grid = grid_of(problem, tiling.pass, strips.blocks);
  schedule.tasks = schedule.grid.count();
  return schedule;
}

Work tiled_work(const Problem& problem, const Tiling& tiling) {
  const StripList list = problem.outline ? strips_by_query(*problem.outline, tiling)
                                         : strips_by_query(*problem.plan, tiling);
  const MaskShape& planned = problem.plan->shape();
  const int64_t tiles =
      list.tiles() * (problem.batch / planned.batch) * (problem.heads / planned.heads);
  return {tiles * tiling.queries * tiling.keys,
          concat("tiles of ", tiling.queries, " x ", tiling.keys,
                 list.corners.empty() ? "" : ", which start at edges")};
}

}  // namespace maskfuse::cuda
