// wgmma.mma_async.m64nNk16. Each warp does its 16 rows by itself, when it waits for them. Sums are
// taken in float32 in the order of their terms, which the ISA leaves open.
#include "headers/hopper.h"
#include "machine/machine.h"

namespace stand_in {
namespace {

constexpr int kRows = 16;
constexpr int kDepth = 16;
constexpr int kMaxColumns = 256;
constexpr int kChunk = 8;  // Elements in 16 bytes.

/// Vectors first … first + count − 1 of the matrix that a descriptor names: the chunks of each
/// vector in turn, or where it is transposed, the chunks of each term.
Snapshot snapshot(uint64_t descriptor, bool transposed, int first, int count) {
  const auto field = [&](int bit) {
    return static_cast<uint32_t>(descriptor >> bit & 0x3FFF) << 4;
  };
  const uint32_t start = field(0), leading = field(16), stride = field(32);
  if (descriptor >> 62 == 0 || (descriptor & 0x3FFFC000C000C000) != 0) {
    fault("a matrix descriptor has no swizzle, a base offset, or a field that overflowed");
  }
  const uint32_t width = 256 >> (descriptor >> 62);
  Snapshot result;
  result.addresses.reserve(2 * count);
  result.chunks.reserve(2 * count);
  for (int chunk = 0; chunk < 2 * count; ++chunk) {
    const uint32_t row = transposed ? chunk / (count / kChunk) : first + chunk / 2;
    const uint32_t along = transposed ? 2 * first + chunk % (count / kChunk) * 16 : chunk % 2 * 16;
    result.add(swizzled(
        start + row / 8 * stride + row % 8 * width + along / width * leading + along % width,
        width));
  }
  return result;
}

float value_of(uint16_t bits, bool bfloat16) {
  return bfloat16 ? __bfloat162float({bits}) : __half2float({bits});
}

template <int kWidth>
void unpack(const Snapshot& factor, bool transposed, bool bfloat16,
            float (&terms)[kDepth][kWidth]) {
  factor.check_unchanged("a wgmma");
  const int count = factor.chunks.size() / 2;
  const auto* const bits = reinterpret_cast<const uint16_t*>(factor.chunks.data());
  for (int term = 0; term < kDepth; ++term) {
    for (int vector = 0; vector < count; ++vector) {
      terms[term][vector] =
          value_of(bits[transposed ? term * count + vector : vector * kDepth + term], bfloat16);
    }
  }
}

void multiply(const Product& product) {
  const ProductForm& form = product.form;
  float left[kDepth][kRows];
  float right[kDepth][kMaxColumns];
  unpack(product.right, form.right_transposed, form.bfloat16, right);
  unpack(product.left, form.left_transposed, form.bfloat16, left);
  for (int lane = 0; lane < kLanes && product.left.chunks.empty(); ++lane) {
    for (int i = 0; i < 8; ++i) {
      left[i / 4 * 8 + lane % 4 * 2 + i % 2][lane / 4 + i / 2 % 2 * 8] =
          value_of(*product.registers[lane].left[i / 2] >> (i % 2 * 16), form.bfloat16);
    }
  }

  constexpr int kAtOnce = 32;
  for (int row = 0; row < kRows; ++row) {
    const auto sum_at = [&](int column) -> float& {
      return product.registers[row % 8 * 4 + column % 8 / 2]
          .sums[column / 8 * 4 + row / 8 * 2 + column % 2];
    };
    for (int first = 0; first < form.columns; first += kAtOnce) {
      float sums[kAtOnce] = {};
      for (int term = 0; term < kDepth; ++term) {
#pragma GCC unroll 32
        for (int i = 0; i < kAtOnce; ++i) sums[i] += left[term][row] * right[term][first + i];
      }
#pragma GCC unroll 32
      for (int i = 0; i < kAtOnce; ++i) {
        sum_at(first + i) = form.adds ? sum_at(first + i) + sums[i] : sums[i];
      }
    }
  }
}

}  // namespace

void begin_product(const ProductForm& form, const ProductRegisters& registers) {
  Warp& warp = *self->warp;
  if (self->products == warp.products.size()) {
    warp.block->publish();
    Product& product = warp.products.emplace_back();
    product.form = form;
    product.group = self->product_groups;
    product.right = snapshot(form.right, form.right_transposed, 0, form.columns);
    if (registers.left[0] == nullptr) {
      product.left = snapshot(form.left, form.left_transposed, warp.number % 4 * kRows, kRows);
    }
  }
  Product& product = warp.products[self->products++];
  if (product.form != form) fault("the lanes of a warp disagree on a wgmma");
  product.registers[self->lane] = registers;
}

void commit_products() { ++self->product_groups; }

void wait_for_products(int running) {
  if (is_mistaken("wgmma.wait_group", running)) return;
  const int due = self->product_groups - running;
  exchange("wgmma.wait_group", 0);
  Warp& warp = *self->warp;
  for (; !warp.products.empty() && warp.products.front().group < due; warp.products.pop_front()) {
    multiply(warp.products.front());
    for (Thread& thread : warp.threads) --thread.products;
  }
}

}  // namespace stand_in
