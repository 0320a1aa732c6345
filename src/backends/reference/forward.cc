#include "backends/reference/reference.h"
#include "backends/reference/softmax_row.h"
#include "core/elements.h"
#include "core/threads.h"

namespace maskfuse::reference {
namespace {

/// Calls body(b, h, i, softmax) for each query row.
template <class Body>
void for_each_row(const Problem& problem, const Body& body) {
  parallel_for(problem.batch * problem.heads * problem.queries, problem.threads, [&](int64_t task) {
    const int64_t b = task / problem.queries / problem.heads;
    const int64_t h = task / problem.queries % problem.heads;
    const int64_t i = task % problem.queries;
    body(b, h, i, softmax_row(problem, b, h, i));
  });
}

}  // namespace

Work work(const Problem& /*problem*/) {
  return {.method = "a pair at a time, in float64", .only_visible = true};
}

void forward(const Problem& problem, const View& out, const std::optional<View>& lse) {
  for_each_row(problem, [&](int64_t b, int64_t h, int64_t i, const SoftmaxRow& row) {
    std::vector<double> sum(problem.value_size);
    for (const Term& term : row.terms) {
      add_scaled(sum, term.probability * term.gain, read_key(problem, problem.v, b, h, term.key));
    }
    write_row(sum, out, b, h, i);
    if (lse) put(row.lse, *lse, b, h, i);
  });
}

void weights(const Problem& problem, const View& weights) {
  fill_zero(weights);
  for_each_row(problem, [&](int64_t b, int64_t h, int64_t i, const SoftmaxRow& row) {
    for (const Term& term : row.terms)
      put(term.probability * term.gain, weights, b, h, i, term.key);
  });
}

}  // namespace maskfuse::reference
