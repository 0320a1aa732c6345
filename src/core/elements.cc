#include "core/elements.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "core/half.h"

namespace maskfuse {
namespace {

template <class T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

uint16_t to_bfloat16(float value) {
  if (std::isnan(value)) return 0x7FC0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;  // To nearest, ties to even.
}

}  // namespace

double load_element(DType dtype, const void* address) {
  switch (dtype) {
    case DType::kBool:
      return read<uint8_t>(address) != 0 ? 1.0 : 0.0;
    case DType::kInt32:
      return read<int32_t>(address);
    case DType::kInt64:
      return static_cast<double>(read<int64_t>(address));
    case DType::kFloat16:
      return to_float(read<Float16>(address));
    case DType::kBFloat16:
      return std::bit_cast<float>(uint32_t{read<uint16_t>(address)} << 16);
    case DType::kFloat32:
      return read<float>(address);
    default:
      return read<double>(address);
  }
}

void store_element(DType dtype, void* address, double value) {
  switch (dtype) {
    case DType::kFloat16:
      return write(address, to_float16(static_cast<float>(value)));
    case DType::kBFloat16:
      return write(address, to_bfloat16(static_cast<float>(value)));
    case DType::kFloat32:
      return write(address, static_cast<float>(value));
    default:
      return write(address, value);
  }
}

void fill_zero(const View& array) {
  if (array.empty()) return;
  const View all = broadcastable(array);
  const int64_t run = all.strides[3] == 1 ? all.shape[3] : 1;
  for (int64_t b = 0; b < all.shape[0]; ++b) {
    for (int64_t h = 0; h < all.shape[1]; ++h) {
      for (int64_t i = 0; i < all.shape[2]; ++i) {
        for (int64_t j = 0; j < all.shape[3]; j += run) {
          std::memset(all.at(b, h, i, j), 0, run * size_of(all.dtype));
        }
      }
    }
  }
}

}  // namespace maskfuse
