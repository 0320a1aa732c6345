#include "backends/cuda/sm80/sm80.h"

#include <bit>
#include <numbers>

#include "backends/cuda/plain/plain.h"
#include "backends/cuda/planning/scheduler.h"
#include "backends/cuda/sm80/arrays.h"
#include "backends/cuda/sm80/choice.h"
#include "core/text.h"

namespace maskfuse::cuda::sm80 {
namespace {

using Goal = ForwardArguments::Goal;

constexpr int64_t kMostDecodedRows = 64;
constexpr Tiling kDecodeTiling = {kMaxDecodeQueries, kTileKeys, Pass::kForward};

bool decodes(const Problem& problem) { return problem.queries <= kMaxDecodeQueries; }

Units units_of(const Problem& problem) {
  const Scoring& scoring = problem.scoring;
  const bool in_exponent = scoring.only_scales() && size_of(problem.q.dtype) == 2 &&
                           scoring.scale > 0x1p-30 && scoring.scale < 0x1p30;
  const double unit = in_exponent ? scoring.scale : 1.0;
  const bool squashes = scoring.has_softcap();
  return {.has_options = !in_exponent,
          .squashes = squashes,
          .squash = static_cast<float>(squashes ? scoring.scale / scoring.softcap : 0.0),
          .factor = static_cast<float>(squashes ? scoring.softcap : scoring.scale / unit),
          .unit = static_cast<float>(unit),
          .log2_unit = static_cast<float>(unit * std::numbers::log2e),
          .gain = static_cast<float>(scoring.dropout.gain)};
}

/// Without a schedule.
Arguments arguments_of(Session& session, const Problem& problem) {
  Call call = Call::of(session, problem);
  for (ConstView* array : {&call.q, &call.k, &call.v}) *array = readable(session, *array);
  ConstView& bias = call.scoring.bias;
  if (call.scoring.has_bias()) bias = readable_bias(session, bias, call.q.dtype);
  return {call, units_of(problem)};
}

/// Thread blocks that each have consecutive queries of one head.
struct Blocks : Choice<ForwardShape> {
  Blocks(const Session& session, const Problem& problem)
      : Choice(*choose_forward(session, problem, problem.queries, false)) {}

  Tiling tiling() const { return {footprint.warps * shape.warp_rows(), kTileKeys, Pass::kForward}; }
};

/// Thread blocks that each have all queries of a few heads, and a part of the keys.
struct Parts : Choice<ForwardShape> {
  int32_t query_bits;
  Split split;

  Parts(const Session& session, const Problem& problem, const PlanView& plan)
      : query_bits(std::bit_width(static_cast<uint32_t>(problem.queries - 1))) {
    const int64_t heads = plan.head_stride == 0 ? problem.group() : 1;
    const int64_t rows = std::min(heads << query_bits, kMostDecodedRows);
    Choice::operator=(*choose_forward(session, problem, rows, true));
    const int64_t room = footprint.warps * shape.warp_rows() >> query_bits;
    split = Split::of(problem, static_cast<int32_t>(std::min(heads, room)), kTileKeys);
  }
};

void attend(Session& session, const Problem& problem, ForwardArguments arguments) {
  const Blocks blocks(session, problem);
  arguments.schedule = schedule_for(session, problem, blocks.tiling());
  launch_forward(session, blocks.shape, blocks.footprint, arguments);
}

void decode(Session& session, const Problem& problem, ForwardArguments arguments) {
  const View out = arguments.out;
  arguments.schedule = schedule_for(session, problem, kDecodeTiling);
  const Parts parts(session, problem, arguments.schedule.plan);
  arguments.goal = Goal::kParts;
  arguments.query_bits = parts.query_bits;
  arguments.split = parts.split;
  arguments.out = arguments.split.prepare(session, problem, out.shape[3], arguments.schedule);
  launch_forward(session, parts.shape, parts.footprint, arguments);
  launch_join(session, arguments, out);
}

/// Forward's own kernel does it, without values, so that the peaks have forward's bits.
void find_peaks(Session& session, const Problem& problem, const BackwardArguments& backward,
                const ConstView& lse, const RowTerms& terms) {
  ForwardArguments arguments = {backward};
  arguments.call.v.shape[3] = 0;
  arguments.goal = Goal::kPeaks;
  arguments.given_lse = lse;
  arguments.numbers = backward.numbers;
  arguments.sink_shares = terms.sink_shares;
  attend(session, problem, arguments);
}

/// Blocks that add to the same numbers of d bias without taking turns go in separate launches.
int64_t blocks_at_once(const BackwardArguments& arguments, int64_t sharers) {
  const TaskGrid& grid = arguments.schedule.grid;
  const View& sums = arguments.bias_sums;
  const bool in_order = arguments.counters != nullptr && sums.data != nullptr;
  if (in_order && sums.shape[1] == 1 && grid.kv_heads > 1) return sharers * grid.blocks;
  if (in_order && sums.shape[0] == 1) return sharers * grid.blocks * grid.kv_heads;
  return sharers * grid.count();
}

}  // namespace

std::string why_not(const Session& session, const Problem& problem) {
  if (problem.q.dtype == DType::kFloat64) return "it takes float16, bfloat16 and float32";
  if (problem.keys == 0 || problem.k.empty()) return "there are no keys";
  if (!decodes(problem) && std::max(problem.head_size, problem.value_size) > kMostChannels) {
    return concat("it takes head sizes up to ", kMostChannels, ", and larger only when decoding");
  }
  const bool fits = choose_forward(session, problem, 1, decodes(problem)) &&
                    (decodes(problem) || choose_backward(session, problem));
  return fits ? "" : "this card's shared memory is too small for these head sizes";
}

Work work(const Session& session, const Problem& problem) {
  if (!decodes(problem)) return tiled_work(problem, Blocks(session, problem).tiling());
  const Parts parts(session, problem, problem.plan->view());
  const int64_t rows = parts.footprint.warps * parts.shape.warp_rows();
  const int64_t blocks = ceil_div<int64_t>(problem.group(), parts.split.heads);
  return {tiled_work(problem, kDecodeTiling).pairs / kDecodeTiling.queries / problem.group() *
              blocks * rows,
          parts.split.method(rows, kTileKeys)};
}

void forward(Session& session, const Problem& problem, const View& out, const View& lse) {
  ForwardArguments arguments = {arguments_of(session, problem)};
  arguments.out = writable(session, out);
  arguments.lse = lse;
  (decodes(problem) ? decode : attend)(session, problem, arguments);
  deliver(session, arguments.out, out);
}

void backward(Session& session, const Problem& problem, const Upstream& upstream,
              const RowTerms& terms, const Gradients& gradients) {
  const auto choice = choose_backward(session, problem);
  if (!choice) {  // Heads that are taken only for decoding.
    RowTerms own = terms;
    own.scores_differ = true;
    return plain::backward(session, problem, upstream, own, gradients);
  }
  const auto [shape, footprint] = *choice;
  BackwardArguments arguments = {arguments_of(session, problem)};
  arguments.schedule =
      schedule_for(session, problem, {shape.queries, shape.tile_keys(), Pass::kBackward});
  arguments.d_out = readable(session, upstream.d_out);
  arguments.d_k = writable(session, gradients.d_k);
  arguments.d_v = writable(session, gradients.d_v);
  const View d_q = writable(session, gradients.d_q);
  if (gradients.d_bias) prepare_bias_sums(session, *gradients.d_bias, shape, arguments);

  const int64_t entries = arguments.entry(static_cast<int32_t>(problem.batch), 0, 0);
  const int64_t sums = entries * round_up<int64_t>(problem.head_size, kGroup);
  const int64_t cleared = sums + 1 + entries / shape.queries;
  arguments.numbers = session.scratch<QueryNumbers>(entries);
  arguments.query_sums = session.scratch<float>(cleared);
  check(cudaMemsetAsync(arguments.query_sums, 0, cleared * sizeof(float), session.stream()),
        "clearing the sums of d q");
  if (session.context().deterministic) {
    arguments.counters = reinterpret_cast<uint32_t*>(arguments.query_sums + sums);
    arguments.schedule.order = nullptr;
  }

  launch_begin_backward(session, arguments, upstream.lse, terms);
  find_peaks(session, problem, arguments, upstream.lse, terms);
  const int64_t sharers = shape.tile_keys() / shape.keys;
  const int64_t blocks = blocks_at_once(arguments, sharers);
  for (int64_t left = sharers * arguments.schedule.tasks; left > 0; left -= blocks) {
    launch_backward(session, shape, footprint, arguments, blocks);
  }
  launch_end_backward(session, arguments, d_q);

  deliver(session, d_q, gradients.d_q);
  deliver(session, arguments.d_k, gradients.d_k);
  deliver(session, arguments.d_v, gradients.d_v);
  if (gradients.d_bias) deliver_bias_sums(session, arguments.bias_sums, *gradients.d_bias);
}

}  // namespace maskfuse::cuda::sm80
