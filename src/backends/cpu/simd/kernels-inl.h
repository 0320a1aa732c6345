// Gathers one SIMD target's kernels into a table.
#if defined(MASKFUSE_CPU_SIMD_KERNELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_KERNELS_INL_H_
#undef MASKFUSE_CPU_SIMD_KERNELS_INL_H_
#else
#define MASKFUSE_CPU_SIMD_KERNELS_INL_H_
#endif

#include "backends/cpu/engines/fma-inl.h"
#include "backends/cpu/simd/softmax-inl.h"
#include "backends/cpu/simd/stream-inl.h"

// Not compiled for the target, so that it is safe to call on any machine.
namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

inline const Kernels<Real>& table() {
  static constexpr Kernels<Real> kTable = {.width = kWidth,
                                           .engine = kFmaEngine,
                                           .widen = widen,
                                           .narrow = narrow,
                                           .transpose = transpose,
                                           .all_finite = all_finite,
                                           .stream_keys = stream_keys,
                                           .stream_values = stream_values,
                                           .dot_rows = dot_rows,
                                           .blend = blend,
                                           .adjust = adjust,
                                           .hide = hide,
                                           .update_softmax = update_softmax,
                                           .drop = drop,
                                           .differentiate_softmax = differentiate_softmax,
                                           .spin = spin};
  return kTable;
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace maskfuse::cpu {
namespace {

HWY_EXPORT(table);

inline const Kernels<Real>& table_for(int64_t target) {
  hwy::ChosenTarget chosen;  // Our own, which leaves other users of Highway undisturbed.
  chosen.Update(target);
  const auto& tables = HWY_DISPATCH_TABLE(table);
  return tables[std::size(tables) == 1 ? 0 : chosen.GetIndex()]();
}

}  // namespace
}  // namespace maskfuse::cpu
#endif

#endif
