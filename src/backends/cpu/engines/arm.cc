// BFDOT, which Arm processors have from Neoverse V1 and N2 on.
#include "backends/cpu/engines/extensions.h"

// Earlier Clangs hide the intrinsics unless the whole program is compiled for them.
#if defined(__aarch64__) && defined(__linux__) && (!defined(__clang__) || __clang_major__ >= 16)
#include <asm/hwcap.h>
#include <sys/auxv.h>

#include "backends/cpu/simd/targets.h"

using Real = float;

#ifdef __clang__
#define MASKFUSE_ENGINE_ATTR __attribute__((target("bf16")))
#else
#define MASKFUSE_ENGINE_ATTR __attribute__((target("arch=armv8.2-a+bf16")))
#endif

#include "backends/cpu/engines/pairs-inl.h"

namespace maskfuse::cpu {
namespace {

using namespace HWY_NAMESPACE;

struct NeonBf16 {
  MASKFUSE_ENGINE_ATTR HWY_INLINE static Vector add_product(Vector a, Vector b, Vector sum) {
    return Vector(
        vbfdotq_f32(sum.raw, vreinterpretq_bf16_f32(a.raw), vreinterpretq_bf16_f32(b.raw)));
  }

  MASKFUSE_ENGINE_ATTR HWY_INLINE static Vector round_both(Vector first, Vector second) {
    return Vector(
        vreinterpretq_f32_bf16(vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(first.raw), second.raw)));
  }

  MASKFUSE_ENGINE_ATTR HWY_INLINE static Vector round_zipped(Vector low, Vector high) {
    return Vector(
        vreinterpretq_f32_u16(vzip1q_u16(vreinterpretq_u16_bf16(vcvtq_low_bf16_f32(low.raw)),
                                         vreinterpretq_u16_bf16(vcvtq_low_bf16_f32(high.raw)))));
  }
};

}  // namespace

std::vector<Extension> arm_extensions() {
  if ((getauxval(AT_HWCAP2) & HWCAP2_BF16) == 0) return {};
  return {{"NEON_BF16", HWY_TARGET, Pairs<NeonBf16>::engine()}};
}

}  // namespace maskfuse::cpu

#else
std::vector<maskfuse::cpu::Extension> maskfuse::cpu::arm_extensions() { return {}; }
#endif
