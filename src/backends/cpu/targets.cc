// Picks the SIMD target, once for a whole call.
#include "backends/cpu/simd/targets.h"

#include <hwy/highway.h>

#include <atomic>

#include "backends/cpu/kernels.h"
#include "core/text.h"
#include "maskfuse/runtime.h"

namespace maskfuse {
namespace {

struct Target {
  std::string name;
  const cpu::Kernels* kernels;
};

std::vector<Target> find_targets() {
  std::vector<Target> found;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    found.push_back({hwy::TargetName(target), &cpu::kernels_for(target, false)});
#if HWY_ARCH_X86
    if (target == HWY_AVX3 && __builtin_cpu_supports("avx512bf16")) {
      // The default only on AMD's cores, where it is known to outrun two multiply-adds.
      found.insert(__builtin_cpu_is("amd") ? found.begin() : found.end(),
                   {"AVX3_BF16", &cpu::kernels_for(target, true)});
    }
#endif
  }
  return found;
}

const std::vector<Target>& targets() {
  static const std::vector<Target> all = find_targets();
  return all;
}

std::atomic<size_t> chosen = 0;

}  // namespace

const cpu::Kernels& cpu::kernels() { return *targets()[chosen].kernels; }

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const Target& target : targets()) names.push_back(target.name);
  return names;
}

std::string simd_target() { return targets()[chosen].name; }

void set_simd_target(const std::string& name) {
  const auto target = std::ranges::find(targets(), name, &Target::name);
  if (target == targets().end()) {
    std::string names;
    for (const Target& other : targets()) names += " " + other.name;
    fail("set_simd_target: name is '", name, "'; this machine runs", names);
  }
  chosen = target - targets().begin();
}

}  // namespace maskfuse
