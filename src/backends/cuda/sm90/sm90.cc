#include "backends/cuda/sm90/sm90.h"

#include <algorithm>
#include <numbers>

#include "backends/cuda/mma/fragment.h"
#include "backends/cuda/plain/plain.h"
#include "backends/cuda/planning/scheduler.h"
#include "backends/cuda/sm90/arguments.h"
#include "backends/cuda/sm90/tensor_map.h"

namespace maskfuse::cuda::sm90 {
namespace {

constexpr int64_t kMaxChannels = 128;
constexpr Tiling kForwardTiling = {kForwardQueries, kTileKeys, Pass::kForward};

Variant variant_of(const Problem& problem) {
  return {.dtype = problem.q.dtype,
          .channels = std::max(problem.head_size, problem.value_size) <= 64 ? 64 : 128,
          .options = problem.scoring.has_softcap() || problem.scoring.has_alibi() ||
                     problem.scoring.dropout.active()};
}

Units units_of(const Problem& problem) {
  const Scoring& scoring = problem.scoring;
  const double unit = scoring.has_softcap() ? scoring.softcap : scoring.scale;
  return {static_cast<float>(unit), static_cast<float>(unit * std::numbers::log2e),
          scoring.has_softcap() ? static_cast<float>(scoring.scale / unit) : 0.0F};
}

ConstView mappable(Session& session, const ConstView& array) {
  if (is_mappable(array)) return array;
  const View copy = plain::scratch_array(session, array.shape, array.dtype);
  plain::copy(session, array, copy);
  return copy;
}

Call call_of(Session& session, const Problem& problem) {
  Call call = Call::of(session, problem);
  for (ConstView* array : {&call.q, &call.k, &call.v}) *array = mappable(session, *array);
  return call;
}

Schedule counted_schedule(Session& session, const Problem& problem, const Tiling& tiling) {
  Schedule schedule = schedule_for(session, problem, tiling);
  if (schedule.counter == nullptr) {
    schedule.counter = session.scratch<uint32_t>(1);
    check(cudaMemsetAsync(schedule.counter, 0, sizeof(uint32_t), session.stream()),
          "clearing a counter");
  }
  return schedule;
}

Split split_of(const Problem& problem, const PlanView& plan) {
  auto heads = static_cast<int32_t>(plan.head_stride == 0 ? problem.group() : 1);
  while (problem.group() % heads != 0 || heads * problem.queries > kDecodeRows) --heads;
  return Split::of(problem, heads, kTileKeys);
}

void decode(Session& session, const Problem& problem, ForwardArguments& arguments) {
  Split& split = arguments.split = split_of(problem, arguments.schedule.plan);
  const View out = arguments.out;
  arguments.out = split.prepare(session, problem, problem.value_size, arguments.schedule);
  arguments.q_map = map_of(arguments.call.q, static_cast<int>(problem.queries), split.heads);
  launch_decode(session, variant_of(problem), arguments, out);
}

}  // namespace

std::string why_not(const Session& session, const Problem& problem, std::span<const View> results) {
  const auto fits = [](int64_t channels) { return channels <= kMaxChannels && channels % 8 == 0; };
  const auto moderate = [](double factor) { return factor > 0x1p-30 && factor < 0x1p30; };
  const Scoring& scoring = problem.scoring;
  if (!session.on_hopper()) return "it needs a Hopper GPU";
  if (size_of(problem.q.dtype) != 2) return "it takes float16 and bfloat16";
  if (!fits(problem.head_size) || !fits(problem.value_size))
    return "it takes head sizes that are multiples of 8, up to 128";
  if (problem.keys == 0 || problem.k.empty()) return "there are no keys";
  if (scoring.has_bias()) return "it takes no bias";
  if (!moderate(scoring.scale) || (scoring.has_softcap() && !moderate(scoring.softcap)))
    return "it takes a scale and a softcap between 2^-30 and 2^30";
  return std::ranges::all_of(results, is_mappable) ? "" : "the results' rows are not aligned";
}

Work work(const Problem& problem) {
  if (problem.queries > kMaxDecodeQueries) return tiled_work(problem, kForwardTiling);
  const Split split = split_of(problem, problem.plan->view());
  return {tiled_work(problem, {kDecodeRows, kTileKeys, Pass::kForward}).pairs / split.heads,
          split.method(kDecodeRows, kTileKeys)};
}

void forward(Session& session, const Problem& problem, const View& out, const View& lse) {
  const Call call = call_of(session, problem);
  ForwardArguments arguments = {.k_map = map_of(call.k, keys_per_copy(call.store)),
                                .v_map = map_of(call.v, keys_per_copy(call.store)),
                                .call = call,
                                .units = units_of(problem),
                                .schedule = counted_schedule(session, problem, kForwardTiling),
                                .out = out,
                                .lse = lse};
  if (problem.queries <= kMaxDecodeQueries) return decode(session, problem, arguments);
  arguments.q_map = map_of(call.q, kForwardQueries);
  arguments.out_map = map_of(out, kWarpRows);
  launch_forward(session, variant_of(problem), arguments);
}

void backward(Session& session, const Problem& problem, const Upstream& upstream,
              const RowTerms& terms, const Gradients& gradients) {
  const Variant variant = variant_of(problem);
  const int queries = backward_queries(variant.channels);
  const Call call = call_of(session, problem);
  const ConstView d_out = mappable(session, upstream.d_out);
  BackwardArguments arguments = {
      .q_map = map_of(call.q, queries),
      .k_map = map_of(call.k, keys_per_copy(call.store)),
      .v_map = map_of(call.v, keys_per_copy(call.store)),
      .d_out_map = map_of(d_out, queries),
      .d_k_map = map_of(gradients.d_k, kWarpRows),
      .d_v_map = map_of(gradients.d_v, kWarpRows),
      .call = call,
      .units = units_of(problem),
      .schedule = counted_schedule(session, problem, {queries, kTileKeys, Pass::kBackward}),
      .out = mappable(session, upstream.out),
      .lse = upstream.lse,
      .d_out = d_out,
      .d_lse = upstream.d_lse.value_or(ConstView()),
      .d_q = gradients.d_q,
      .d_k = gradients.d_k,
      .d_v = gradients.d_v,
      .sink_shares = terms.sink_shares,
      .deterministic = session.context().deterministic};
  // A block of keys then waits for those before it, so they must have been taken first.
  if (arguments.deterministic) arguments.schedule.order = nullptr;
  launch_backward(session, variant, arguments);
}

}  // namespace maskfuse::cuda::sm90
