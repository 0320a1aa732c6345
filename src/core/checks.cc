#include "core/checks.h"

#include <algorithm>

#include "core/elements.h"
#include "core/text.h"
#include "maskfuse/limits.h"

namespace maskfuse {

Argument::Argument(std::string_view call, std::string_view name, const ConstView& array)
    : call_(call), name_(name), array_(array) {
  if (array.rank < 0 || array.rank > kMaxRank) {
    fail(call, ": ", name, " has ", array.rank, " axes; at most 4 would do");
  }
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (axis < array.rank ? array.shape[axis] < 0 : array.shape[axis] != 1) {
      fail(call, ": ", name, " has sizes ", list_text(array.shape), " and rank ", array.rank,
           "; sizes must not be negative, and must be 1 past the rank");
    }
  }
  if (array.empty()) return;
  if (array.data == nullptr) fail(call, ": ", name, " has elements, but its data is null");
  if ((reinterpret_cast<uintptr_t>(array.data) & (size_of(array.dtype) - 1)) != 0) {
    fail(call, ": ", name, " is not aligned to the size of its ", array.dtype, " elements");
  }
}

const Argument& Argument::has_rank(int least, int most, std::string_view axes) const {
  if (array_.rank < least || array_.rank > most) {
    fail(call_, ": ", name_, " has shape ", shape_text(array_), "; it must be ", axes);
  }
  return *this;
}

const Argument& Argument::has_shape(std::initializer_list<int64_t> shape,
                                    std::string_view axes) const {
  if (!std::ranges::equal(shape, std::span(array_.shape).first(array_.rank))) {
    fail(call_, ": ", name_, " has shape ", shape_text(array_), "; it must be ", axes, " = ",
         list_text(shape));
  }
  return *this;
}

const Argument& Argument::has_head_size() const {
  if (const int64_t size = array_.shape[3]; size < 1 || size > kMaxHeadSize) {
    fail(call_, ": ", name_, " has head size ", size, "; it must be from 1 to ", kMaxHeadSize);
  }
  return *this;
}

const Argument& Argument::has_dtype(DType dtype) const {
  if (array_.dtype != dtype) {
    fail<TypeError>(call_, ": ", name_, " has dtype ", array_.dtype, "; it must be ", dtype,
                    " to suit the other arguments");
  }
  return *this;
}

const Argument& Argument::is_floating() const {
  if (!maskfuse::is_floating(array_.dtype)) {
    fail<TypeError>(call_, ": ", name_, " has dtype ", array_.dtype,
                    "; it must be float32, float16, bfloat16 or float64");
  }
  return *this;
}

const Argument& Argument::is_on(Device device) const {
  if (array_.device != device) {
    fail<TypeError>(call_, ": ", name_, " is on device ", array_.device, "; it must be on ",
                    device);
  }
  return *this;
}

const Argument& Argument::is_writable() const {
  for (int axis = 0; axis < array_.rank && !array_.empty(); ++axis) {
    if (array_.shape[axis] > 1 && array_.strides[axis] == 0) {
      fail(call_, ": ", name_, " has stride 0 on axis ", axis,
           "; a result needs memory for each element");
    }
  }
  return *this;
}

}  // namespace maskfuse
