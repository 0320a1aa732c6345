// Attention on the tensor cores of any card since Ampere.
#pragma once

#include <string>

#include "backends/cuda/row_terms.h"
#include "backends/cuda/runtime/session.h"
#include "backends/kernel.h"

namespace maskfuse::cuda::sm80 {

/// Empty if these kernels cover the problem.
std::string why_not(const Session& session, const Problem& problem);

Work work(const Session& session, const Problem& problem);

/// An `lse` with null data is not written.
void forward(Session& session, const Problem& problem, const View& out, const View& lse);

/// Every gradient but that of the sinks, which must come after these.
void backward(Session& session, const Problem& problem, const Upstream& upstream,
              const RowTerms& terms, const Gradients& gradients);

}  // namespace maskfuse::cuda::sm80
