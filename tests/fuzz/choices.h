// A fuzzer's bytes, read as a run of decisions.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "maskfuse/limits.h"
#include "maskfuse/view.h"

namespace maskfuse::fuzz {

class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  /// From 0 to `count` − 1, and 0 once the bytes run out.
  int64_t below(int64_t count) {
    if (bytes_.empty()) return 0;
    const int64_t byte = bytes_.front();
    bytes_ = bytes_.subspan(1);
    return byte % count;
  }

  bool flag() { return below(2) == 1; }
  bool rarely() { return below(32) == 31; }

  /// Mostly from `least` to `most`, and now and then far outside.
  int64_t number(int64_t least, int64_t most) {
    using Limits = std::numeric_limits<int64_t>;
    constexpr std::array<int64_t, 8> kFar = {
        Limits::min(), -kMaxLength, -1, 0, 4099, kMaxLength + 1, int64_t{1} << 40, Limits::max()};
    return rarely() ? kFar[below(kFar.size())] : least + below(most - least + 1);
  }

  /// Mostly in (0, 1], and now and then outside.
  double fraction() {
    using Limits = std::numeric_limits<double>;
    constexpr std::array kFar = {-1.0, 0.0, 1e300, Limits::infinity(), Limits::quiet_NaN()};
    return rarely() ? kFar[below(kFar.size())] : static_cast<double>(1 + below(16)) / 16;
  }

 private:
  std::span<const uint8_t> bytes_;
};

/// An array of zeros whose axes are stored in a chosen order, some of them backwards.
template <class T>
struct Strided {
  Strided(Choices& choose, int rank, const Extents& shape) {
    view.dtype = dtype_of(values.data());
    view.rank = rank;
    int64_t count = 1;
    int64_t first = 0;
    const int64_t turn = choose.below(rank);
    for (int n = rank - 1; n >= 0; --n) {
      const int64_t axis = (n + turn) % rank;
      const bool backwards = choose.rarely() && shape[axis] > 0;
      view.shape[axis] = shape[axis];
      view.strides[axis] = backwards ? -count : count;
      if (backwards) first += count * (shape[axis] - 1);
      count *= shape[axis];
    }
    values.resize(count);
    if (count > 0) view.data = &values[first];
  }

  template <class Value>
  ConstView fill(const Value& value_at) {
    for (int64_t n = 0; n < std::ssize(values); ++n) values[n] = value_at(n);
    return view;
  }

  std::vector<T> values;
  View view;
};

}  // namespace maskfuse::fuzz
