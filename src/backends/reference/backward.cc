#include "backends/reference/reference.h"
#include "backends/reference/softmax_row.h"
#include "core/elements.h"
#include "core/threads.h"

namespace maskfuse::reference {
namespace {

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

  // With P the probabilities, d score = P · (dP − baseline), where baseline = Σ P·dP − d lse.
  std::vector<double> d_probabilities;
  double baseline = upstream.d_lse ? -get(*upstream.d_lse, b, h, i) : 0.0;
  for (const Term& term : row.terms) {
    d_probabilities.push_back(term.gain * dot(d_out, read_key(problem, problem.v, b, h, term.key)));
    baseline += term.probability * d_probabilities.back();
  }

  std::vector<double> d_query(problem.head_size);
  for (size_t t = 0; t < row.terms.size(); ++t) {
    const Term& term = row.terms[t];
    const double d_score = term.probability * (d_probabilities[t] - baseline);
    add_scaled(d_query, d_score * term.slope, read_key(problem, problem.k, b, h, term.key));
    add_scaled(sums.d_k[term.key], d_score * term.slope, query);
    add_scaled(sums.d_v[term.key], term.probability * term.gain, d_out);
    if (gradients.d_bias) add_to(*gradients.d_bias, d_score, b, h, i, term.key);
  }
  write_row(d_query, gradients.d_q, b, h, i);
  if (gradients.d_sinks && row.sink_probability != 0.0) {
    add_to(*gradients.d_sinks, -row.sink_probability * baseline, h);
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
