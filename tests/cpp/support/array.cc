#include "support/array.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace maskfuse::testing {
namespace {

double half_value(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double finite = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  const double special = fraction == 0 ? INFINITY : NAN;
  return (exponent == 31 ? special : finite) * (bits >> 15 == 0 ? 1 : -1);
}

template <class T>
void store(uint8_t* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

}  // namespace

Array::Array(DType dtype, std::vector<int64_t> shape, Layout layout) {
  axes_.dtype = dtype;
  axes_.rank = static_cast<int>(shape.size());
  int64_t count = 1;
  for (int n = 0; n < axes_.rank; ++n) {
    const int axis = layout == Layout::kColumnMajor ? n : axes_.rank - 1 - n;
    axes_.shape[axis] = shape[axis];
    axes_.strides[axis] = layout == Layout::kBackwards ? -count : count;
    count *= shape[axis];
  }
  bytes_.assign(count * size_of(dtype), 0xFF);
  if (layout == Layout::kBackwards && count > 0) first_byte_ = (count - 1) * size_of(dtype);
}

void Array::randomize(std::mt19937& random) {
  for (size_t at = 0; at < bytes_.size(); at += size_of(axes_.dtype)) {
    const uint32_t sign = random() % 2;
    const uint32_t halvings = random() % 4;
    const uint32_t fraction = random() % 128;
    const uint32_t single = sign << 31 | (127 - halvings) << 23 | fraction << 16;
    if (axes_.dtype == DType::kFloat16) {
      store<uint16_t>(&bytes_[at], sign << 15 | (15 - halvings) << 10 | fraction << 3);
    } else if (axes_.dtype == DType::kBFloat16) {
      store<uint16_t>(&bytes_[at], single >> 16);
    } else if (axes_.dtype == DType::kFloat32) {
      store(&bytes_[at], single);
    } else {
      store<double>(&bytes_[at], std::bit_cast<float>(single));
    }
  }
}

double Array::operator()(int64_t i0, int64_t i1, int64_t i2, int64_t i3) const {
  const void* address = view().at(i0, i1, i2, i3);
  if (axes_.dtype == DType::kFloat64) return *static_cast<const double*>(address);
  if (axes_.dtype == DType::kFloat32) return *static_cast<const float*>(address);
  const uint16_t bits = *static_cast<const uint16_t*>(address);
  return axes_.dtype == DType::kFloat16 ? half_value(bits)
                                        : std::bit_cast<float>(uint32_t{bits} << 16);
}

void Array::set_to_nan(int64_t i0, int64_t i1, int64_t i2, int64_t i3) {
  std::memset(view().at(i0, i1, i2, i3), 0xFF, size_of(axes_.dtype));
}

std::vector<double> Array::values() const {
  const auto [n0, n1, n2, n3] = axes_.shape;
  std::vector<double> values(n0 * n1 * n2 * n3);
  for (int64_t n = 0; n < std::ssize(values); ++n) {
    values[n] = (*this)(n / n3 / n2 / n1, n / n3 / n2 % n1, n / n3 % n2, n % n3);
  }
  return values;
}

View Array::view() {
  View view = axes_;
  view.data = bytes_.data() + first_byte_;
  return view;
}

}  // namespace maskfuse::testing
