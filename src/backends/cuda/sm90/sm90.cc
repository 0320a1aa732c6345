#include "backends/cuda/sm90/sm90.h"

#include <algorithm>
#include <numbers>

#include "backends/cuda/mma/fragment.h"
#include "backends/cuda/plain/plain.h"
#include "backends/cuda/planning/scheduler.h"
#include "backends/cuda/sm90/arguments.h"
#include "backends/cuda/sm90/tensor_map.h"
#include "core/text.h"

namespace maskfuse::cuda::sm90 {
namespace {

Variant variant_of(const Problem& problem, bool on_trial) {
  const Scoring& scoring = problem.scoring;
  const bool options = !scoring.only_scales() || scoring.dropout.active();
  const int64_t size = std::max(problem.head_size, problem.value_size);
  int channels = size <= 64 ? 64 : 128;
  if (on_trial && size > 64 && size <= 96 && !options) channels = 96;
  if (size > 128) channels = size <= 192 && problem.value_size <= 128 ? 192 : 256;
  return {problem.q.dtype, channels, options, on_trial};
}

Tiling forward_tiling(const Problem& problem, const Variant& variant) {
  // Pages, and the pairs in which a bias is read, lie on the grid.
  const bool at_edges = variant.on_trial && problem.store.kind != KeyStore::Kind::kPaged &&
                        !problem.scoring.has_bias();
  return {kForwardQueries, forward_keys(variant.channels), Pass::kForward, at_edges};
}

Units units_of(const Problem& problem) {
  const Scoring& scoring = problem.scoring;
  const double factor = scoring.has_softcap() ? scoring.softcap : scoring.scale;
  const double unit = scoring.has_bias() ? 1.0 : factor;
  return {static_cast<float>(unit), static_cast<float>(unit * std::numbers::log2e),
          scoring.has_softcap() ? static_cast<float>(scoring.scale / factor) : 0.0F,
          static_cast<float>(factor)};
}

bool is_read_in_pairs(const ConstView& bias, DType dtype) {
  const auto is_even = [](int64_t number) { return number % 2 == 0; };
  return (bias.dtype == dtype || bias.dtype == DType::kFloat32) && bias.strides[3] == 1 &&
         is_even(bias.shape[3]) &&
         std::all_of(bias.strides.begin(), bias.strides.end() - 1, is_even) &&
         reinterpret_cast<uintptr_t>(bias.data) % (2 * size_of(bias.dtype)) == 0;
}

std::string why_not_on_trial(const Problem& problem, Job job) {
  const Scoring& scoring = problem.scoring;
  if (problem.q.dtype != DType::kBFloat16) return "it takes bfloat16";
  if (job == Job::kBackward)
    return variant_of(problem, true).channels == 96 ? "" : "its backward takes head size 96";
  if (problem.queries <= kMaxDecodeQueries) return "it does not decode";
  if (const Variant variant = variant_of(problem, true); variant.channels > 128 && variant.options)
    return "it takes options at head sizes up to 128";
  if (scoring.has_bias() && !is_read_in_pairs(scoring.bias, problem.q.dtype))
    return "it takes a bias in float32 or q's dtype, whose rows are contiguous and aligned";
  return "";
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
  launch_decode(session, variant_of(problem, false), arguments, out);
}

}  // namespace

template <bool kOnTrial>
std::string Family<kOnTrial>::why_not(const Problem& problem, Job job,
                                      std::span<const View> results) {
  constexpr int64_t kMaxChannels = kOnTrial ? 256 : 128;
  const auto fits = [](int64_t channels) { return channels <= kMaxChannels && channels % 8 == 0; };
  const auto moderate = [](double factor) { return factor > 0x1p-30 && factor < 0x1p30; };
  const Scoring& scoring = problem.scoring;
  if (!Session(problem.q.device, *problem.cuda).on_hopper()) return "it needs a Hopper GPU";
  if (size_of(problem.q.dtype) != 2) return "it takes float16 and bfloat16";
  if (!fits(problem.head_size) || !fits(problem.value_size))
    return concat("it takes head sizes that are multiples of 8, up to ", kMaxChannels);
  if (problem.keys == 0 || problem.k.empty()) return "there are no keys";
  if (scoring.has_bias() && !kOnTrial) return "it takes no bias";
  if (!moderate(scoring.scale) || (scoring.has_softcap() && !moderate(scoring.softcap)))
    return "it takes a scale and a softcap between 2^-30 and 2^30";
  if (!std::ranges::all_of(results, is_mappable)) return "the results' rows are not aligned";
  return kOnTrial ? why_not_on_trial(problem, job) : "";
}

template <bool kOnTrial>
Work Family<kOnTrial>::work(const Problem& problem) {
  if (problem.queries > kMaxDecodeQueries)
    return tiled_work(problem, forward_tiling(problem, variant_of(problem, kOnTrial)));
  const Split split = split_of(problem, problem.plan->view());
  return {tiled_work(problem, {kDecodeRows, kTileKeys, Pass::kForward}).pairs / split.heads,
          split.method(kDecodeRows, kTileKeys)};
}

template <bool kOnTrial>
void Family<kOnTrial>::forward(Session& session, const Problem& problem, const View& out,
                               const View& lse) {
  const Variant variant = variant_of(problem, kOnTrial);
  const Tiling tiling = forward_tiling(problem, variant);
  const Call call = call_of(session, problem);
  ForwardArguments arguments = {.k_map = map_of(call.k, keys_per_copy(call.store, tiling.keys)),
                                .v_map = map_of(call.v, keys_per_copy(call.store, tiling.keys)),
                                .call = call,
                                .units = units_of(problem),
                                .schedule = counted_schedule(session, problem, tiling),
                                .out = out,
                                .lse = lse};
  if (problem.queries <= kMaxDecodeQueries) return decode(session, problem, arguments);
  arguments.q_map = map_of(call.q, kForwardQueries);
  arguments.out_map = map_of(out, kWarpRows);
  (kOnTrial ? launch_trial : launch_forward)(session, variant, arguments);
}

template <bool kOnTrial>
void Family<kOnTrial>::backward(Session& session, const Problem& problem, const Upstream& upstream,
                                const RowTerms& terms, const Gradients& gradients) {
  const Variant variant = variant_of(problem, kOnTrial);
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

template struct Family<false>;
template struct Family<true>;

}  // namespace maskfuse::cuda::sm90
