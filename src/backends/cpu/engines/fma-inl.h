// The engine that every target has: fused multiply-adds on Reals, which it reads where they lie.
#if defined(MASKFUSE_CPU_ENGINES_FMA_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_ENGINES_FMA_INL_H_
#undef MASKFUSE_CPU_ENGINES_FMA_INL_H_
#else
#define MASKFUSE_CPU_ENGINES_FMA_INL_H_
#endif

#include "backends/cpu/engines/product-inl.h"
#include "backends/cpu/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

struct Fma {
  static HWY_INLINE Vector add_product(Vector a, Vector b, Vector sum) {
    return hn::MulAdd(a, b, sum);
  }

  static Left pack_left(const ConstRows& rows, Over over, Matrix scratch) {
    if (rows.dtype == kDTypeOf<Real> && rows.channel_stride == 1)
      return {matrix_of<Real>(rows), rows.list, over == Over::kRows};
    widen(rows, scratch);
    return {scratch, nullptr, over == Over::kRows};
  }

  static ConstMatrix pack_right(const ConstRows& rows, Matrix scratch) {
    if (is_matrix<Real>(rows, kWidth)) return matrix_of<Real>(rows);
    widen(rows, scratch);
    return scratch;
  }

  static void pack_right_transposed(const ConstRows& rows, Matrix scratch, Matrix to) {
    transpose(pack_right(rows, scratch), rows.count, rows.channels, to);
  }

  static void multiply(const Product& product, Prefetcher& prefetcher) {
    if (product.a.list == nullptr) return multiply_in_registers<Fma>(product, prefetcher);
    if (product.a.transposed)
      return multiply_in_registers<Fma, Listed::kSteps>(product, prefetcher);
    multiply_in_registers<Fma, Listed::kRows>(product, prefetcher);
  }
};

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

constexpr Engine<Real> kFmaEngine = {.numbers_in_word = 1,
                                     .tiling = {kWidth, kIsDouble ? kTileKeys / 2 : kTileKeys},
                                     .most_streamed_lanes = 12,
                                     .pack_left = Fma::pack_left,
                                     .pack_right = Fma::pack_right,
                                     .pack_right_transposed = Fma::pack_right_transposed,
                                     .multiply = Fma::multiply};

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE

#endif
