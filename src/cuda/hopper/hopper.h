// Attention on Hopper's tensor cores.
#pragma once

#include <initializer_list>

#include "cuda/runtime/session.h"
#include "plan/problem.h"

namespace maskfuse::cuda::hopper {

/// Whether these kernels cover the problem, and can write the results where they lie.
bool suits(const Session& session, const Problem& problem, std::initializer_list<View> results);

/// An `lse` with null data is not written.
void forward(Session& session, const Problem& problem, const View& out, const View& lse);

/// The gradients of q, k and v.
void backward(Session& session, const Problem& problem, const Upstream& upstream,
              const Gradients& gradients);

}  // namespace maskfuse::cuda::hopper
