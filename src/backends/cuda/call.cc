#include "backends/cuda/call.h"

#include "backends/cuda/runtime/resident.h"

namespace maskfuse::cuda {
namespace {

const int64_t* offsets_on_device(Session& session, const Problem& problem) {
  if (problem.offsets.size() <= 1) return nullptr;
  const auto plan = Plan::of("attention", *problem.mask, problem.mask_shape());
  return resident<const int64_t*>(session, *plan, {}, [&](const int64_t*& offsets, Parcel& parcel) {
    parcel.add(offsets, problem.offsets);
  });
}

}  // namespace

Call Call::of(Session& session, const Problem& problem) {
  return {.q = problem.q,
          .k = problem.k,
          .v = problem.v,
          .bias = problem.scoring.bias,
          .sinks = problem.scoring.sinks,
          .alibi = problem.scoring.alibi,
          .heads = static_cast<int32_t>(problem.heads),
          .group = static_cast<int32_t>(problem.group()),
          .queries = static_cast<int32_t>(problem.queries),
          .keys = static_cast<int32_t>(problem.keys),
          .scale = problem.scoring.scale,
          .softcap = problem.scoring.softcap,
          .shared_offset = problem.offsets.empty() ? 0 : problem.offsets.front(),
          .offsets = offsets_on_device(session, problem),
          .base_dropout = problem.scoring.dropout,
          .seed_offset = session.context().seed_offset};
}

}  // namespace maskfuse::cuda
