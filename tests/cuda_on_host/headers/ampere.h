// The instructions of sm_80, as the PTX ISA describes them, under the names of CuTe's wrappers.
#pragma once

#include <array>

#include "headers/hopper.h"

namespace stand_in {

/// cp.async of 16 bytes, or of zeros where `global` is null; and cp.async.wait_all.
void copy_async(void* shared, const void* global);
void wait_for_async_copies();

/// ldmatrix.x4: lane 8m + r gives the place of row r of matrix m.
std::array<uint32_t, 4> load_matrices(const void* own_row, bool transposed);

enum class Operands { kFloat16, kBFloat16, kTf32 };

/// mma.sync.m16n8k16, or m16n8k8 for tf32. The first four `factors` are the left one's.
std::array<float, 4> multiply_in_warp(Operands type, const std::array<uint32_t, 6>& factors,
                                      const std::array<float, 4>& addends);

template <bool kTransposed>
struct LoadMatrices {
  static void copy(const uint4& row, uint32_t& a, uint32_t& b, uint32_t& c, uint32_t& d) {
    const auto pairs = load_matrices(&row, kTransposed);
    a = pairs[0], b = pairs[1], c = pairs[2], d = pairs[3];
  }
};

template <Operands kType>
struct Mma {
  static void fma(float& d0, float& d1, float& d2, float& d3, uint32_t a0, uint32_t a1, uint32_t a2,
                  uint32_t a3, uint32_t b0, uint32_t b1, float c0, float c1, float c2, float c3) {
    const auto sums = multiply_in_warp(kType, {a0, a1, a2, a3, b0, b1}, {c0, c1, c2, c3});
    d0 = sums[0], d1 = sums[1], d2 = sums[2], d3 = sums[3];
  }
};

}  // namespace stand_in

namespace cute {

using SM75_U32x4_LDSM_N = stand_in::LoadMatrices<false>;
using SM75_U16x8_LDSM_T = stand_in::LoadMatrices<true>;
using SM80_16x8x16_F32F16F16F32_TN = stand_in::Mma<stand_in::Operands::kFloat16>;
using SM80_16x8x16_F32BF16BF16F32_TN = stand_in::Mma<stand_in::Operands::kBFloat16>;
using SM80_16x8x8_F32TF32TF32F32_TN = stand_in::Mma<stand_in::Operands::kTf32>;

template <class Chunk>
  requires(sizeof(Chunk) == 16)
struct SM80_CP_ASYNC_CACHEGLOBAL_ZFILL {
  static void copy(const Chunk& global, Chunk& shared, bool present) {
    stand_in::copy_async(&shared, present ? &global : nullptr);
  }
};

template <int kRunning>
  requires(kRunning == 0)
void cp_async_wait() {
  stand_in::wait_for_async_copies();
}

}  // namespace cute
