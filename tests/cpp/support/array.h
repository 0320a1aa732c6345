#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "maskfuse/view.h"

namespace maskfuse::testing {

enum class Layout : uint8_t { kRowMajor, kColumnMajor, kBackwards };

/// Floats in an allocation of exactly their size, so that AddressSanitizer sees any overrun.
/// They start as NaN, so that a result which was never written shows too.
class Array {
 public:
  Array(DType dtype, std::vector<int64_t> shape, Layout layout = Layout::kRowMajor);

  /// Fills it with numbers between −2 and 2 that every dtype holds exactly.
  void randomize(std::mt19937& random);

  double operator()(int64_t i0, int64_t i1 = 0, int64_t i2 = 0, int64_t i3 = 0) const;
  void set_to_nan(int64_t i0, int64_t i1, int64_t i2, int64_t i3);

  /// The elements in row-major order.
  std::vector<double> values() const;

  View view();
  ConstView view() const { return const_cast<Array*>(this)->view(); }

 private:
  View axes_;
  int64_t first_byte_ = 0;
  std::vector<uint8_t> bytes_;
};

}  // namespace maskfuse::testing
