// What a back end offers. A call takes the first kernel of its device's list that suits it.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "plan/problem.h"

namespace maskfuse {

enum class Job : uint8_t { kForward, kBackward, kWeights };

/// What a kernel's forward pass would do.
struct Work {
  int64_t pairs = 0;          ///< The scores that it computes, visible or not.
  std::string method;         ///< A few words, such as the size of its tiles.
  bool only_visible = false;  ///< It computes just the visible pairs, and `pairs` is not set.
};

/// A kernel that has no weights or no merge leaves those members null.
struct Kernel {
  std::string_view name;

  /// Empty if the kernel suits. `results` are the arrays that it would write with a row for each
  /// query or key; `explain` has none.
  std::string (*why_not)(const Problem& problem, Job job, std::span<const View> results);
  Work (*work)(const Problem& problem);

  void (*forward)(const Problem& problem, const View& out, const std::optional<View>& lse);
  void (*backward)(const Problem& problem, const Upstream& upstream, const Gradients& gradients);
  void (*weights)(const Problem& problem, const View& weights);

  bool (*merges)(DType dtype);
  void (*merge)(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
                const View& lse, const cuda::Context& context);
};

/// The kernels for arrays on `device`, fastest first.
std::span<const Kernel> kernels_on(std::string_view call, Device device);

/// The first kernel that suits. Those before it are added to `passed_over`, if that is given.
const Kernel& choose_kernel(std::string_view call, const Problem& problem, Job job,
                            std::span<const View> results,
                            std::vector<PassedOver>* passed_over = nullptr);

/// The first kernel that can merge into `out`.
const Kernel& choose_merger(const View& out);

}  // namespace maskfuse
