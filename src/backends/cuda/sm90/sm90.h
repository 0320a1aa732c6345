// Attention on Hopper's tensor cores.
#pragma once

#include <span>
#include <string>

#include "backends/cuda/row_terms.h"
#include "backends/cuda/runtime/session.h"
#include "backends/kernel.h"

namespace maskfuse::cuda::sm90 {

/// The kernels on trial have not run on a GPU, so a call takes them only on request. They add head
/// sizes 96, 192 with 128, and 256, a bias, and tiles that start at edges.
template <bool kOnTrial>
struct Family {
  /// Empty if these kernels cover the problem, and can write the results where they lie.
  static std::string why_not(const Problem& problem, Job job, std::span<const View> results);

  static Work work(const Problem& problem);

  /// An `lse` with null data is not written.
  static void forward(Session& session, const Problem& problem, const View& out, const View& lse);

  /// The gradients of q, k and v. `terms` may be null.
  static void backward(Session& session, const Problem& problem, const Upstream& upstream,
                       const RowTerms& terms, const Gradients& gradients);
};

}  // namespace maskfuse::cuda::sm90
