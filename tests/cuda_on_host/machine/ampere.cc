#include "headers/ampere.h"

#include <algorithm>

#include "machine/machine.h"

namespace stand_in {
namespace {

/// Tensor cores cut a sum off, where other units round it.
float toward_zero(double sum) {
  constexpr uint64_t kBeyondFloat = (uint64_t{1} << 29) - 1;
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<uint64_t>(sum) & ~kBeyondFloat));
}

/// A register holds two neighbouring terms, or for tf32 one, whose low 13 bits are ignored.
void unpack(Operands type, uint32_t bits, double* terms) {
  for (int i = 0; i < 2; ++i) {
    const auto half = static_cast<uint16_t>(bits >> 16 * i);
    terms[i] = type == Operands::kFloat16    ? __half2float({half})
               : type == Operands::kBFloat16 ? __bfloat162float({half})
               : i == 0                      ? std::bit_cast<float>(bits & ~0x1FFFU)
                                             : 0.0F;
  }
}

}  // namespace

/// The destination is unusable from now on, and gets its bytes only when this thread waits.
void copy_async(void* shared, const void* global) {
  if (reinterpret_cast<uintptr_t>(global) % sizeof(uint4) != 0) {
    fault("the source of a cp.async is not aligned");
  }
  auto* const to = static_cast<uint4*>(shared_pointer(shared_address(shared), sizeof(uint4)));
  std::ranges::fill(std::as_writable_bytes(std::span(to, 1)), kUnwritten);
  self->copies.emplace_back(to, static_cast<const uint4*>(global));
}

void wait_for_async_copies() {
  if (is_mistaken("cp.async.wait_all", self->copy_waits++)) return;
  for (const auto& [to, from] : self->copies) *to = from != nullptr ? *from : uint4{};
  self->copies.clear();
}

std::array<uint32_t, 4> load_matrices(const void* own_row, bool transposed) {
  shared_pointer(shared_address(own_row), sizeof(uint4));
  const uint64_t* const rows = exchange("ldmatrix", reinterpret_cast<uintptr_t>(own_row));
  const int quad = self->lane / 4, member = self->lane % 4;
  std::array<uint32_t, 4> pairs{};
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto at = [&](int row, int column) -> uint32_t {
      return reinterpret_cast<const uint16_t*>(rows[8 * matrix + row])[column];
    };
    pairs[matrix] = transposed ? at(2 * member, quad) | at(2 * member + 1, quad) << 16
                               : at(quad, 2 * member) | at(quad, 2 * member + 1) << 16;
  }
  return pairs;
}

std::array<float, 4> multiply_in_warp(Operands type, const std::array<uint32_t, 6>& factors,
                                      const std::array<float, 4>& addends) {
  const int quad = self->lane / 4, member = self->lane % 4;
  auto& [left, right] = self->warp->factors[self->warp->meetings % 2];
  for (int i = 0; i < 4; ++i) {
    unpack(type, factors[i], &left[quad + i % 2 * 8][i / 2 * 8 + 2 * member]);
  }
  for (int i = 0; i < 2; ++i) unpack(type, factors[4 + i], &right[quad][i * 8 + 2 * member]);
  exchange("mma.sync", 0);

  std::array<float, 4> sums{};
  for (int i = 0; i < 4; ++i) {
    const double* const row = left[quad + i / 2 * 8];
    const double* const column = right[2 * member + i % 2];
    double parts[4] = {};
#pragma GCC unroll 16
    for (int term = 0; term < 16; ++term) parts[term % 4] += row[term] * column[term];
    sums[i] = toward_zero(parts[0] + parts[1] + parts[2] + parts[3] + addends[i]);
  }
  return sums;
}

}  // namespace stand_in
