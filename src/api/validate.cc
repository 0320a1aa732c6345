#include "api/validate.h"

#include <cmath>
#include <limits>

#include "api/key_layout.h"
#include "backends/cuda/back_end.h"
#include "core/checks.h"
#include "core/elements.h"
#include "core/text.h"
#include "maskfuse/runtime.h"
#include "plan/outline.h"

namespace maskfuse {
namespace {

/// Checks an array that must have the shape, dtype and device of `model`.
Argument like(std::string_view call, std::string_view name, const ConstView& array,
              const ConstView& model, std::string_view axes) {
  const auto [batch, heads, length, size] = model.shape;
  return Argument(call, name, array)
      .has_shape({batch, heads, length, size}, axes)
      .has_dtype(model.dtype)
      .is_on(model.device);
}

/// Checks an array that has one wide number for each row of `model`.
Argument per_row(std::string_view call, std::string_view name, const ConstView& array,
                 const ConstView& model) {
  return Argument(call, name, array)
      .has_shape({model.shape[0], model.shape[1], model.shape[2]}, "[B, H, Lq]")
      .has_dtype(wide_dtype(model.dtype))
      .is_on(model.device);
}

ConstView with_channels(ConstView array, int64_t channels) {
  array.shape[3] = channels;
  return array;
}

/// An empty array's data may be null, which a back end must not step through, even to read nothing.
template <class Void>
BasicView<Void> steppable(BasicView<Void> array) {
  if (array.data == nullptr) array.strides = {};
  return array;
}

void check_operands(std::string_view call, const ConstView& q, const ConstView& k,
                    const std::optional<ConstView>& v, const KeyLayout& layout) {
  Argument(call, "q", q).has_rank(4, 4, "4-D, [B, H, Lq, D]").is_floating().has_head_size();
  Argument(call, "k", k).has_rank(4, 4, "4-D, [B, Hkv, Lk, D]").has_dtype(q.dtype).is_on(q.device);
  const auto differ = [&](std::string_view what, int axis) {
    if (q.shape[axis] == k.shape[axis]) return;
    fail(call, ": q has shape ", shape_text(q), " and k has shape ", shape_text(k), "; their ",
         what, " must agree");
  };
  if (!layout.pages && !layout.starts) differ("batch sizes", 0);
  differ("head sizes", 3);
  if (k.shape[1] != q.shape[1] &&
      (k.shape[1] == 0 || k.shape[1] > q.shape[1] || q.shape[1] % k.shape[1] != 0)) {
    fail(call, ": q has ", q.shape[1], " heads and k has ", k.shape[1],
         "; k's heads must divide q's. The layout is [B, H, L, D]");
  }
  if (!v) return;
  Argument(call, "v", *v).has_rank(4, 4, "4-D, [B, Hkv, Lk, Dv]").has_head_size();
  like(call, "v", *v, with_channels(k, v->shape[3]),
       "k's in batch size, heads and length, [B, Hkv, Lk, Dv]");
}

ConstView checked_bias(std::string_view call, const ConstView& bias, const Problem& problem) {
  Argument(call, "bias", bias).is_floating().is_on(problem.q.device);
  const Extents scores = {problem.batch, problem.heads, problem.queries, problem.keys};
  const ConstView axes = broadcastable(steppable(bias));
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (axes.shape[axis] != 1 && axes.shape[axis] != scores[axis]) {
      fail(call, ": bias has shape ", shape_text(bias),
           "; it must broadcast to [B, H, Lq, Lk] = ", list_text(scores));
    }
  }
  return axes;
}

/// Kernels hold these numbers in float32.
bool fits_float(double value) { return std::abs(value) <= std::numeric_limits<float>::max(); }

Scoring checked_scoring(std::string_view call, const Options& options, const Problem& problem) {
  const double scale =
      options.scale.value_or(1 / std::sqrt(static_cast<double>(problem.head_size)));
  if (!fits_float(scale)) fail(call, ": scale is ", scale, "; it must be finite");
  if (options.softcap && !(*options.softcap > 0.0 && fits_float(*options.softcap) &&
                           fits_float(scale / *options.softcap))) {
    fail(call, ": softcap is ", *options.softcap, "; it must be positive and finite");
  }
  if (!(options.dropout >= 0.0 && options.dropout <= 1.0)) {
    fail(call, ": dropout is ", options.dropout, "; it must be from 0 to 1");
  }
  if (options.dropout > 0.0 && !options.seed) {
    fail(call, ": dropout needs a seed; give a new one at each step, and the same to backward");
  }
  const auto per_head = [&](std::string_view name, const std::optional<ConstView>& array) {
    if (!array) return ConstView();
    Argument(call, name, *array)
        .has_shape({problem.heads}, "[H]")
        .is_floating()
        .is_on(problem.q.device);
    return *array;
  };
  return {.scale = scale,
          .softcap = options.softcap.value_or(0.0),
          .bias = options.bias ? checked_bias(call, *options.bias, problem) : ConstView(),
          .sinks = per_head("sinks", options.sinks),
          .alibi = per_head("alibi", options.alibi),
          .dropout = Dropout::with_chance(options.dropout, options.seed.value_or(0))};
}

}  // namespace

Problem make_problem(std::string_view call, const ConstView& q, const ConstView& k,
                     const std::optional<ConstView>& v, const Mask& mask, const Options& options) {
  check_operands(call, q, k, v, options.layout);
  Problem problem;
  problem.q = q;
  problem.k = steppable(k);
  problem.v = steppable(v.value_or(with_channels(k, 0)));
  problem.batch = q.shape[0];
  problem.heads = q.shape[1];
  problem.kv_heads = k.shape[1];
  problem.queries = q.shape[2];
  problem.head_size = q.shape[3];
  problem.value_size = problem.v.shape[3];
  take_layout(call, options.layout, problem);
  problem.scoring = checked_scoring(call, options, problem);
  if (options.threads < 0) fail(call, ": threads is ", options.threads, "; it must be 0 or more");
  problem.threads = options.threads > 0 ? options.threads : get_num_threads();

  const MaskShape shape = problem.mask_shape();
  problem.cuda = &options.cuda;
  if (!q.device.is_host()) {
    check_fits(call, mask, shape);
    problem.scan = cuda::scan_for(mask, problem);
    if (!problem.scan) problem.outline = Outline::of(mask, shape);
  }
  if (!problem.scan && !problem.outline) problem.plan = Plan::of(call, mask, shape);
  if (q.device.is_host()) check_visible_keys_are_held(call, problem);
  const Places::Wanted wanted = {options.alibi.has_value(), problem.scoring.dropout.active()};
  if (wanted.positions || wanted.wholes) problem.places = Places::of(call, mask, shape, wanted);
  return problem;
}

void check_results(const Problem& problem, const View& out, const std::optional<View>& lse) {
  like("attention", "out", out, with_channels(problem.q, problem.value_size), "[B, H, Lq, Dv]")
      .is_writable();
  if (lse) per_row("attention", "lse", *lse, problem.q).is_writable();
}

void check_weights(const Problem& problem, const View& weights) {
  like("attention_weights", "weights", weights, with_channels(problem.q, problem.keys),
       "[B, H, Lq, Lk]")
      .is_writable();
}

Gradients check_gradients(const Problem& problem, const Options& options, const Upstream& upstream,
                          const Gradients& gradients) {
  constexpr std::string_view kCall = "attention_backward";
  const ConstView out = with_channels(problem.q, problem.value_size);
  like(kCall, "out", upstream.out, out, "[B, H, Lq, Dv]");
  like(kCall, "d_out", upstream.d_out, out, "[B, H, Lq, Dv]");
  per_row(kCall, "lse", upstream.lse, out);
  if (upstream.d_lse) per_row(kCall, "d_lse", *upstream.d_lse, out);
  like(kCall, "d_q", gradients.d_q, problem.q, "q's shape").is_writable();
  ConstView k = problem.k;
  k.shape = {problem.batch, problem.kv_heads, problem.keys, problem.head_size};
  like(kCall, "d_k", gradients.d_k, k, "k's shape").is_writable();
  like(kCall, "d_v", gradients.d_v, with_channels(k, problem.value_size), "v's shape")
      .is_writable();

  const auto check_option = [&](std::string_view name, const std::optional<View>& gradient,
                                const std::optional<ConstView>& input) {
    if (!gradient) return;
    Argument(kCall, name, *gradient)
        .has_dtype(wide_dtype(out.dtype))
        .is_on(out.device)
        .is_writable();
    if (!input || input->rank != gradient->rank || input->shape != gradient->shape) {
      fail(kCall, ": ", name, " has shape ", shape_text(*gradient), "; it needs options.",
           name.substr(2), " of the same shape");
    }
  };
  check_option("d_bias", gradients.d_bias, options.bias);
  check_option("d_sinks", gradients.d_sinks, options.sinks);

  Gradients checked = gradients;
  checked.d_k = steppable(gradients.d_k);
  checked.d_v = steppable(gradients.d_v);
  if (gradients.d_bias) checked.d_bias = broadcastable(steppable(*gradients.d_bias));
  return checked;
}

void check_merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
                 const View& lse) {
  if (outs.empty() || outs.size() != lses.size()) {
    fail("merge: got ", outs.size(), " outs and ", lses.size(),
         " lses; give one of each for every part, and at least one part");
  }
  Argument("merge", "outs[0]", outs[0]).has_rank(4, 4, "4-D, [B, H, Lq, Dv]").is_floating();
  for (size_t part = 0; part < outs.size(); ++part) {
    like("merge", "one of outs", outs[part], outs[0], "the first one's shape");
    per_row("merge", "one of lses", lses[part], outs[0]);
  }
  like("merge", "out", out, outs[0], "the parts' shape").is_writable();
  per_row("merge", "lse", lse, outs[0]).is_writable();
}

}  // namespace maskfuse
