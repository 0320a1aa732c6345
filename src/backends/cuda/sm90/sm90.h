// Attention on Hopper's tensor cores.
#pragma once

#include <span>
#include <string>

#include "backends/cuda/row_terms.h"
#include "backends/cuda/runtime/session.h"
#include "backends/kernel.h"

namespace maskfuse::cuda::sm90 {

/// Empty if these kernels cover the problem, and can write the results where they lie.
std::string why_not(const Session& session, const Problem& problem, std::span<const View> results);

Work work(const Problem& problem);

/// An `lse` with null data is not written.
void forward(Session& session, const Problem& problem, const View& out, const View& lse);

/// The gradients of q, k and v. `terms` may be null.
void backward(Session& session, const Problem& problem, const Upstream& upstream,
              const RowTerms& terms, const Gradients& gradients);

}  // namespace maskfuse::cuda::sm90
