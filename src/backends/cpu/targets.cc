// Picks the SIMD target, once for a whole call.
#include "backends/cpu/simd/targets.h"

#include <hwy/highway.h>

#include <atomic>
#include <cstdlib>

#include "backends/cpu/cpu.h"
#include "backends/cpu/engines/extensions.h"
#include "backends/cpu/kernels.h"
#include "core/text.h"
#include "maskfuse/runtime.h"

namespace maskfuse {
namespace cpu {
namespace {

struct Target {
  std::string name;
  Kernels<float> floats;
  Kernels<float> bfloat16;
  Kernels<double> doubles;
  bool (*permit)() = [] { return true; };
};

Target plain_target(int64_t target) {
  return {hwy::TargetName(target), float_kernels(target), float_kernels(target),
          double_kernels(target)};
}

std::vector<Extension>& added_extensions() {
  static std::vector<Extension> added;
  return added;
}

/// The default is first, and last is one that stands for the reference kernel.
std::vector<Target> find_targets() {
  const std::vector<int64_t> plain = hwy::SupportedAndGeneratedTargets();
  std::vector<Target> found;
  std::ranges::transform(plain, std::back_inserter(found), plain_target);
  for (const auto& extensions : {x86_extensions(), arm_extensions(), added_extensions()}) {
    for (const Extension& extension : extensions) {
      if (std::ranges::count(plain, extension.target) == 0) continue;
      Target target = plain_target(extension.target);
      target.name = extension.name;
      target.bfloat16.engine = extension.engine;
      target.permit = extension.permit;
      found.insert(extension.is_default ? found.begin() : found.end(), target);
    }
  }
  found.emplace_back(plain_target(plain.front())).name = "reference";
  return found;
}

const std::vector<Target>& targets() {
  static const auto& all = *new std::vector(find_targets());  // It outlives every static object.
  return all;
}

/// The default stands in for one that the system refuses.
const Target* named(std::string_view source, const std::string& name) {
  const auto target = std::ranges::find(targets(), name, &Target::name);
  if (target == targets().end()) {
    std::string names;
    for (const Target& other : targets()) names += " " + other.name;
    fail(source, " is '", name, "'; this machine runs", names);
  }
  return target->permit() ? &*target : &targets().front();
}

std::atomic<const Target*> chosen = nullptr;

const Target& target() {
  if (const Target* target = chosen) return *target;
  static const Target* const initial = [] {
    constexpr const char* kVariable = "MASKFUSE_SIMD_TARGET";
    const char* name = std::getenv(kVariable);
    return name != nullptr && *name != 0 ? named(kVariable, name) : &targets().front();
  }();
  return *initial;
}

}  // namespace

void add_extension(const Extension& extension) { added_extensions().push_back(extension); }

bool is_switched_off() { return &target() == &targets().back(); }

template <>
const Kernels<float>& kernels(DType dtype) {
  return dtype == DType::kBFloat16 ? target().bfloat16 : target().floats;
}

template <>
const Kernels<double>& kernels(DType /*dtype*/) {
  return target().doubles;
}

}  // namespace cpu

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const cpu::Target& target : cpu::targets()) names.push_back(target.name);
  names.pop_back();
  return names;
}

std::string simd_target() { return cpu::target().name; }

void set_simd_target(const std::string& name) {
  cpu::chosen = cpu::named("set_simd_target: name", name);
}

}  // namespace maskfuse
