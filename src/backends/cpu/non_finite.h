#pragma once

#include <bitset>
#include <utility>
#include <vector>

#include "backends/cpu/kernels.h"

namespace maskfuse::cpu {

/// Keeps a hidden NaN or infinity out of a weighted sum of rows, where 0 times it would be NaN.
///
/// The product runs on a copy with zeros in their place, so a sum that sees none has its usual
/// bits. The terms that were left out are then added to the sums that do see them.
template <class Real>
class NonFinite {
 public:
  /// The rows if they are finite, else such a copy, which lasts until the next call.
  ConstRows set_aside(const Kernels<Real>& kernels, const ConstRows& rows) {
    numbers_.clear();
    if (kernels.all_finite(rows)) return rows;
    channels_ = rows.channels;
    copy_ = Scratch<Real>(rows.count, rows.channels);
    kernels.widen(rows, copy_);
    for (int row = 0; row < rows.count; ++row) {
      for (int channel = 0; channel < rows.channels; ++channel) {
        Real& value = copy_[row][channel];
        if (!std::isfinite(value)) numbers_.push_back({row, channel, std::exchange(value, 0)});
      }
    }
    return rows_of(copy_, rows.count, rows.channels);
  }

  bool empty() const { return numbers_.empty(); }

  /// sum(output, channel) += weight(output, row) · each number, unless that weight is kMark.
  template <class Weight, class Sum>
  void add_terms(int outputs, const Weight& weight, const Sum& sum) const {
    if (empty()) return;
    using Outputs = std::bitset<std::max(kTileKeys, kBlockLanes)>;
    std::vector<Outputs> lost(channels_);  // The sums that are NaN already.
    Outputs seeing;
    int last_row = -1;
    for (const auto [row, channel, value] : numbers_) {
      if (std::exchange(last_row, row) != row) {
        for (int output = 0; output < outputs; ++output)
          seeing[output] = !is_mark(weight(output, row));
      }
      if ((seeing & ~lost[channel]).none()) continue;
      for (int output = 0; output < outputs; ++output) {
        if (seeing[output]) sum(output, channel) += weight(output, row) * value;
      }
      if (std::isnan(value)) lost[channel] |= seeing;
    }
  }

 private:
  struct Number {
    int row;
    int channel;
    Real value;
  };

  std::vector<Number> numbers_;
  int channels_ = 0;
  Scratch<Real> copy_;
};

}  // namespace maskfuse::cpu
