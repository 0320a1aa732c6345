// Matrix products on the tensor cores (wgmma). They run while the warpgroup goes on.
#pragma once

#include <cute/arch/mma_sm90.hpp>
#include <cute/arch/mma_sm90_desc.hpp>
#include <utility>

#include "backends/cuda/sm90/tile.cuh"

namespace maskfuse::cuda::sm90 {

namespace gmma = cute::SM90::GMMA;
using gmma::Major;

inline constexpr int kStepDepth = 16;  // Terms of a sum that one instruction takes.

/// A factor in shared memory. The sum runs along its tile's rows (K), or down its columns (MN).
template <class T, Major kMajor, int kTileRows>
class Factor {
 public:
  __device__ explicit Factor(const uint4* corner)
      : address_(cute::cast_smem_ptr_to_uint(corner) / sizeof(uint4)) {}

  /// The descriptor of one step's terms. Its fields count 16-byte chunks.
  __device__ uint64_t operator[](int step) const {
    constexpr uint32_t kRow = 8;
    constexpr uint32_t kPanel = kTileRows * kRow;
    constexpr uint32_t kStepsPerPanel = kPanelColumns / kStepDepth;
    const uint32_t offset = kMajor == Major::K
                                ? step / kStepsPerPanel * kPanel + step % kStepsPerPanel * 2
                                : step * kStepDepth * kRow;
    cute::GmmaDescriptor descriptor;
    descriptor.bitfield.layout_type_ = static_cast<uint8_t>(gmma::LayoutType::B128);
    descriptor.bitfield.leading_byte_offset_ = kMajor == Major::K ? 1 : kPanel;
    descriptor.bitfield.stride_byte_offset_ = 8 * kRow;
    // The address cannot overflow its field, so one 32-bit addition sets it.
    return uint64_t{descriptor.reg32_[1]} << 32 | (address_ + offset + descriptor.reg32_[0]);
  }

 private:
  uint32_t address_;
};

/// A tile's rows from `first` on, as the vectors whose dot products are taken.
template <class T, int kRows, int kColumns>
__device__ auto rows_of(const Tile<T, kRows, kColumns>& tile, int first = 0) {
  return Factor<T, Major::K, kRows>(tile.chunks[0][first]);
}

/// The same for its columns, from a panel on.
template <class T, int kRows, int kColumns>
__device__ auto columns_of(const Tile<T, kRows, kColumns>& tile, int panel = 0) {
  return Factor<T, Major::MN, kRows>(tile.chunks[panel][0]);
}

template <int kColumns>
using StepShape = cute::Shape<cute::_64, cute::Int<kColumns>, cute::Int<kStepDepth>>;

template <class Instruction, int kColumns, int... kIndex, class... Factors>
__device__ __forceinline__ void issue(Accumulator<kColumns>& sums, bool add,
                                      std::integer_sequence<int, kIndex...>,
                                      const Factors&... factors) {
  Instruction::fma(factors..., sums.at[kIndex]...,
                   add ? gmma::ScaleOut::One : gmma::ScaleOut::Zero);
}

/// Begins sums = left · right, over kDepth terms.
template <int kDepth, int kColumns, class T, Major kLeft, int kLeftRows, Major kRight,
          int kRightRows>
__device__ __forceinline__ void multiply(Accumulator<kColumns>& sums,
                                         Factor<T, kLeft, kLeftRows> left,
                                         Factor<T, kRight, kRightRows> right) {
  using Instruction =
      decltype(gmma::ss_op_selector<T, T, float, StepShape<kColumns>, kLeft, kRight>());
  sums.pin();
  cute::warpgroup_arrive();
  unrolled<kDepth / kStepDepth>([&](int step) {
    issue<Instruction>(sums, step > 0, std::make_integer_sequence<int, kColumns / 2>(), left[step],
                       right[step]);
  });
  cute::warpgroup_commit_batch();
  sums.pin();
}

/// Begins sums += left · right.
template <int kColumns, class T, int kDepth, Major kRight, int kRightRows>
__device__ __forceinline__ void multiply_add(Accumulator<kColumns>& sums, Rounded<T, kDepth>& left,
                                             Factor<T, kRight, kRightRows> right) {
  using Instruction =
      decltype(gmma::rs_op_selector<T, T, float, StepShape<kColumns>, Major::K, kRight>());
  left.pin();
  sums.pin();
  cute::warpgroup_arrive();
  unrolled<kDepth / kStepDepth>([&](int step) {
    const uint32_t* const pairs = left.pairs + 4 * step;
    issue<Instruction>(sums, true, std::make_integer_sequence<int, kColumns / 2>(), pairs[0],
                       pairs[1], pairs[2], pairs[3], right[step]);
  });
  cute::warpgroup_commit_batch();
  sums.pin();
}

/// Waits for all products but the last kRunning, which makes `results` ready.
template <int kRunning, class... Results>
__device__ __forceinline__ void wait_for(Results&... results) {
  cute::warpgroup_wait<kRunning>();
  (results.pin(), ...);
}

}  // namespace maskfuse::cuda::sm90
