// Compiles the kernels for each SIMD target, and gathers each target's into a table.
#include "backends/cpu/kernels.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/kernels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/softmax-inl.h"
#include "backends/cpu/simd/stream-inl.h"

// Not compiled for the target, so that it is safe to call on any machine.
namespace maskfuse::cpu::HWY_NAMESPACE {

constexpr Kernels make_table(bool pairs) {
  return {.width = kWidth,
          .pairs = pairs,
          .widen = widen,
          .narrow = narrow,
          .transpose = transpose,
          .all_finite = all_finite,
#if HWY_TARGET == HWY_AVX3
          .pair_channels = pair_channels,
          .pair_rows = pair_rows,
#endif
          .multiply = multiply,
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
}

const Kernels& table(bool pairs) {
  static constexpr std::array kTables = {make_table(false), make_table(true)};
  return kTables[pairs ? 1 : 0];
}

}  // namespace maskfuse::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace maskfuse::cpu {

HWY_EXPORT(table);

const Kernels& kernels_for(int64_t target, bool pairs) {
  hwy::ChosenTarget chosen;  // Our own, which leaves other users of Highway undisturbed.
  chosen.Update(target);
  const auto& tables = HWY_DISPATCH_TABLE(table);
  return tables[std::size(tables) == 1 ? 0 : chosen.GetIndex()](pairs);
}

}  // namespace maskfuse::cpu
#endif
