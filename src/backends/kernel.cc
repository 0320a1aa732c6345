#include "backends/kernel.h"

#include <array>

#include "backends/cpu/cpu.h"
#include "backends/cuda/back_end.h"
#include "backends/reference/reference.h"
#include "core/text.h"

namespace maskfuse {

std::span<const Kernel> kernels_on(std::string_view call, Device device) {
  static constexpr std::array kOnHost = {cpu::kKernel, reference::kKernel};
  return device.is_host() ? kOnHost : cuda::kernels(call, device);
}

const Kernel& choose_kernel(std::string_view call, const Problem& problem, Job job,
                            std::span<const View> results, std::vector<PassedOver>* passed_over) {
  std::string reason;
  for (const Kernel& kernel : kernels_on(call, problem.q.device)) {
    if (job == Job::kWeights && kernel.weights == nullptr) continue;
    reason = kernel.why_not(problem, job, results);
    if (reason.empty()) return kernel;
    if (passed_over != nullptr) passed_over->push_back({std::string(kernel.name), reason});
  }
  fail(call, ": no kernel on ", problem.q.device, " takes this call; ", reason);
}

const Kernel& choose_merger(const View& out) {
  for (const Kernel& kernel : kernels_on("merge", out.device)) {
    if (kernel.merge != nullptr && kernel.merges(out.dtype)) return kernel;
  }
  fail<TypeError>("merge: no kernel on ", out.device, " takes ", out.dtype);
}

}  // namespace maskfuse
