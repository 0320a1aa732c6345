#include <cmath>
#include <limits>

#include "backends/reference/reference.h"
#include "backends/reference/softmax_row.h"
#include "core/elements.h"
#include "core/threads.h"

namespace maskfuse::reference {
namespace {

/// The row's part of a whole whose log-sum-exp is given. Within rounding, it is the whole.
double share_of(const SoftmaxRow& row, double lse, DType dtype) {
  const double rounding = dtype == DType::kFloat64 ? std::numeric_limits<double>::epsilon()
                                                   : std::numeric_limits<float>::epsilon();
  return lse - row.lse > rounding * std::abs(lse) ? std::exp(row.lse - lse) : 1.0;
}

/// The gradients of one K/V head, summed over the query rows that read it.
struct KeyGradients {
  std::vector<std::vector<double>> d_k;
  std::vector<std::vector<double>> d_v;
};

template <class... Index>
void add_to(const View& array, double value, Index... index) {
  put(get(array, index...) + value, array, index...);
}

void backward_row(const Problem& problem, const Upstream& upstream, const Gradients& gradients,
                  int64_t b, int64_t h, int64_t i, KeyGradients& sums) {
  const SoftmaxRow row = softmax_row(problem, b, h, i);
  const std::vector<double> query = read_row(problem.q, b, h, i);
  const std::vector<double> d_out = read_row(upstream.d_out, b, h, i);

  // With P the probabilities, d score = P · (dP − baseline), where baseline = out · d out − d lse.
  const double share = share_of(row, get(upstream.lse, b, h, i), upstream.lse.dtype);
  double baseline = upstream.d_lse ? -get(*upstream.d_lse, b, h, i) : 0.0;
  if (!row.terms.empty()) baseline += dot(read_row(upstream.out, b, h, i), d_out);

  std::vector<double> d_query(problem.head_size);
  for (const Term& term : row.terms) {
    const double probability = share * term.probability;
    const double d_probability =
        term.gain * dot(d_out, read_key(problem, problem.v, b, h, term.key));
    const double d_score = probability * (d_probability - baseline);
    add_scaled(d_query, d_score * term.slope, read_key(problem, problem.k, b, h, term.key));
    add_scaled(sums.d_k[term.key], d_score * term.slope, query);
    add_scaled(sums.d_v[term.key], probability * term.gain, d_out);
    if (gradients.d_bias) add_to(*gradients.d_bias, d_score, b, h, i, term.key);
  }
  write_row(d_query, gradients.d_q, b, h, i);
  if (gradients.d_sinks && row.sink_probability != 0.0) {
    add_to(*gradients.d_sinks, -share * row.sink_probability * baseline, h);
  }
}

}  // namespace

void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients) {
  if (gradients.d_bias) fill_zero(*gradients.d_bias);
  if (gradients.d_sinks) fill_zero(*gradients.d_sinks);
  // Heads and samples add into the same bias and sinks, so those take one thread and one order.
  const int threads = gradients.d_bias || gradients.d_sinks ? 1 : problem.threads;
  parallel_for(problem.batch * problem.kv_heads, threads, [&](int64_t task) {
    const int64_t b = task / problem.kv_heads;
    const int64_t kv_head = task % problem.kv_heads;
    KeyGradients sums;
    sums.d_k.assign(problem.keys, std::vector<double>(problem.head_size));
    sums.d_v.assign(problem.keys, std::vector<double>(problem.value_size));
    for (int64_t h = kv_head * problem.group(); h < (kv_head + 1) * problem.group(); ++h) {
      for (int64_t i = 0; i < problem.queries; ++i) {
        backward_row(problem, upstream, gradients, b, h, i, sums);
      }
    }
    for (int64_t j = 0; j < problem.keys; ++j) {
      write_row(sums.d_k[j], gradients.d_k, b, kv_head, j);
      write_row(sums.d_v[j], gradients.d_v, b, kv_head, j);
    }
  });
}

}  // namespace maskfuse::reference
