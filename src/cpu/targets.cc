#include "cpu/targets.h"

#include <hwy/highway.h>

#include "core/text.h"
#include "maskfuse/runtime.h"
namespace maskfuse {
std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets())
    names.emplace_back(hwy::TargetName(target));
  return names;
}
std::string simd_target() { return simd_targets().front(); }
void set_simd_target(const std::string&) {}
}  // namespace maskfuse
