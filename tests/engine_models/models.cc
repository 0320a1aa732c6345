// Compiles the engines for AVX512-BF16 and AMX against models of their instructions, and adds them
// to the SIMD targets of whatever links this.
#include "backends/cpu/engines/extensions.h"

#ifdef __x86_64__
#include <cstdlib>

#include "backends/cpu/kernels.h"

using Real = float;

#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_EMU128 | HWY_SCALAR))

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine_models/models.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/convert-inl.h"

#if HWY_TARGET == HWY_AVX2
#include "engine_models/instructions-inl.h"
// Only now, so that its intrinsics are the model's.
#include "backends/cpu/engines/amx-inl.h"

namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
[[maybe_unused]] const bool added = [] {
  add_extension({"AVX3_BF16_MODEL", HWY_AVX2, Pairs<Avx512Bf16Model>::engine()});
  add_extension({"AMX_MODEL", HWY_AVX2, Amx<Avx512Bf16Model>::engine(), false,
                 [] { return std::getenv("AMX_MODEL_IS_REFUSED") == nullptr; }});
  return true;
}();

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
#endif
#endif
