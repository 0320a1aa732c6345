// AVX512-BF16 and AMX.
#include "backends/cpu/engines/extensions.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include "backends/cpu/kernels.h"

using Real = float;

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_EMU128 | HWY_SCALAR))
#define MASKFUSE_ENGINE_ATTR __attribute__((target(HWY_TARGET_STR ",avx512bf16,amx-tile,amx-bf16")))

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/engines/x86.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/convert-inl.h"

#if HWY_TARGET == HWY_AVX3
#include "backends/cpu/engines/amx-inl.h"

namespace maskfuse::cpu {
namespace {

using namespace HWY_NAMESPACE;

struct Avx512Bf16 {
  MASKFUSE_ENGINE_ATTR HWY_INLINE static Vector add_product(Vector a, Vector b, Vector sum) {
    return {_mm512_dpbf16_ps(sum.raw, reinterpret_cast<__m512bh>(a.raw),
                             reinterpret_cast<__m512bh>(b.raw))};
  }

  MASKFUSE_ENGINE_ATTR HWY_INLINE static Vector round_both(Vector first, Vector second) {
    return {reinterpret_cast<__m512>(_mm512_cvtne2ps_pbh(second.raw, first.raw))};
  }

  MASKFUSE_ENGINE_ATTR HWY_INLINE static Vector round_zipped(Vector low, Vector high) {
    const auto lane = hn::Iota(kU32, 0);
    const auto sources = hn::Or(lane, hn::ShiftLeft<16>(hn::Add(lane, hn::Set(kU32, kWidth))));
    const __m512i halves = _mm512_castps_si512(round_both(low, high).raw);
    return {_mm512_castsi512_ps(_mm512_permutexvar_epi16(sources.raw, halves))};
  }
};

bool has_amx() {
  constexpr unsigned kBFloat16AndTiles = 1U << 22 | 1U << 24;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
  return (edx & kBFloat16AndTiles) == kBFloat16AndTiles;
}

/// Linux saves the registers' 8 KiB only for a process that has asked, and kills any other that
/// uses them. It refuses before 5.16, or if a thread's signal stack is too small.
bool ask_for_amx() {
#ifdef __linux__
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack.
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace

std::vector<Extension> x86_extensions() {
  std::vector<Extension> found;
  if (!__builtin_cpu_supports("avx512bf16")) return found;
  if (has_amx()) found.push_back({"AMX", HWY_AVX3, Amx<Avx512Bf16>::engine(), false, ask_for_amx});
  // On AMD's cores it is known to outrun two multiply-adds.
  found.push_back(
      {"AVX3_BF16", HWY_AVX3, Pairs<Avx512Bf16>::engine(), __builtin_cpu_is("amd") != 0});
  return found;
}

}  // namespace maskfuse::cpu
#elif HWY_ONCE && !(HWY_TARGETS & HWY_AVX3)
std::vector<maskfuse::cpu::Extension> maskfuse::cpu::x86_extensions() { return {}; }
#endif

#else
std::vector<maskfuse::cpu::Extension> maskfuse::cpu::x86_extensions() { return {}; }
#endif
