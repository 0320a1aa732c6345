#pragma once

#include <vector>

#include "plan/problem.h"

namespace maskfuse::reference {

/// A key that a query sees.
struct Term {
  int64_t key;
  double score;
  double slope;        ///< d score / d (q·k)
  double probability;  ///< Before dropout.
  double gain;         ///< Dropout's factor: 0, or 1 / (1 − chance).
};

/// The softmax of one query row. Hidden keys have no term, so nothing that they hold is ever read.
struct SoftmaxRow {
  std::vector<Term> terms;
  double sink_probability = 0.0;
  double lse = 0.0;
};

SoftmaxRow softmax_row(const Problem& problem, int64_t b, int64_t h, int64_t i);

/// Row [b, h, i, :] of an array.
std::vector<double> read_row(const ConstView& array, int64_t b, int64_t h, int64_t i);
void write_row(std::span<const double> values, const View& array, int64_t b, int64_t h, int64_t i);

/// Key j of k or v, as query head h reads it.
std::vector<double> read_key(const Problem& problem, const ConstView& array, int64_t b, int64_t h,
                             int64_t j);

double dot(std::span<const double> left, std::span<const double> right);

/// sum += factor · row
void add_scaled(std::span<double> sum, double factor, std::span<const double> row);

}  // namespace maskfuse::reference
