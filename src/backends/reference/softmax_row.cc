#include "backends/reference/softmax_row.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "core/elements.h"

namespace maskfuse::reference {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

std::vector<Term> score_visible_keys(const Problem& problem, int64_t b, int64_t h, int64_t i) {
  const std::vector<double> query = read_row(problem.q, b, h, i);
  const Scoring& scoring = problem.scoring;
  const PlacesView places = problem.places ? problem.places->view() : PlacesView();
  const uint32_t stream = scoring.dropout.row_stream(b, h, places.whole_queries(b, i));
  std::vector<Term> terms;

  const auto add_term = [&](int32_t j) {
    const int32_t distance = std::abs(places.query_positions(b, i) - places.key_positions(b, j));
    const double penalty = scoring.has_alibi() ? get(scoring.alibi, h) * distance : 0.0;
    const Score score =
        scoring.score(dot(query, read_key(problem, problem.k, b, h, j)),
                      scoring.has_bias() ? get(scoring.bias, b, h, i, j) : 0.0, penalty);
    const double gain =
        scoring.dropout.keeps(stream, places.whole_keys(b, j)) ? scoring.dropout.gain : 0.0;
    if (score.value != kHidden) terms.push_back({j, score.value, score.slope, 0.0, gain});
  };

  const PlanView plan = problem.plan->view();
  const Row row = plan.row(b, h, i);
  for (const Span& span : spans_of(plan, row)) {
    for_each_interval(span, plan.pool, [&](int32_t begin, int32_t end) {
      for (int32_t j = begin; j < end; ++j) add_term(j);
    });
  }
  return terms;
}

}  // namespace

SoftmaxRow softmax_row(const Problem& problem, int64_t b, int64_t h, int64_t i) {
  SoftmaxRow row{.terms = score_visible_keys(problem, b, h, i)};
  const double sink = problem.scoring.has_sinks() ? get(problem.scoring.sinks, h) : kHidden;
  if (row.terms.empty()) {
    row.sink_probability = sink == kHidden ? 0.0 : 1.0;
    row.lse = sink;
    return row;
  }
  double peak = sink;
  for (const Term& term : row.terms) peak = std::max(peak, term.score);
  double total = std::exp(sink - peak);
  for (const Term& term : row.terms) total += std::exp(term.score - peak);

  for (Term& term : row.terms) term.probability = std::exp(term.score - peak) / total;
  row.sink_probability = std::exp(sink - peak) / total;
  row.lse = peak + std::log(total);
  return row;
}

std::vector<double> read_row(const ConstView& array, int64_t b, int64_t h, int64_t i) {
  std::vector<double> values(array.shape[3]);
  for (int64_t c = 0; c < array.shape[3]; ++c) values[c] = get(array, b, h, i, c);
  return values;
}

std::vector<double> read_key(const Problem& problem, const ConstView& array, int64_t b, int64_t h,
                             int64_t j) {
  const KeyPlace place = problem.store.place(b, j);
  return read_row(array, place.slab, h / problem.group(), place.row);
}

void write_row(std::span<const double> values, const View& array, int64_t b, int64_t h, int64_t i) {
  for (int64_t c = 0; c < array.shape[3]; ++c) put(values[c], array, b, h, i, c);
}

double dot(std::span<const double> left, std::span<const double> right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

void add_scaled(std::span<double> sum, double factor, std::span<const double> row) {
  for (size_t c = 0; c < sum.size(); ++c) sum[c] += factor * row[c];
}

}  // namespace maskfuse::reference
