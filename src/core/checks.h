// Checks on one array. Each message starts with the call and the argument.
#pragma once

#include <initializer_list>
#include <string_view>

#include "maskfuse/view.h"

namespace maskfuse {

class Argument {
 public:
  /// Refuses a view that describes no array: a bad rank, a negative size, null or misaligned data.
  Argument(std::string_view call, std::string_view name, const ConstView& array);

  /// `axes` shows what would do, as in "[B, H, L, D]".
  const Argument& has_rank(int least, int most, std::string_view axes) const;
  const Argument& has_shape(std::initializer_list<int64_t> shape, std::string_view axes) const;
  /// For q, k and v: refuses a last axis that is empty or past kMaxHeadSize.
  const Argument& has_head_size() const;
  const Argument& has_dtype(DType dtype) const;
  const Argument& is_floating() const;
  const Argument& is_on(Device device) const;

  /// For results: refuses a broadcast axis, whose elements would overwrite each other.
  const Argument& is_writable() const;

 private:
  std::string_view call_;
  std::string_view name_;
  ConstView array_;
};

}  // namespace maskfuse
