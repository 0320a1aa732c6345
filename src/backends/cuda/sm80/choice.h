// Which of the shapes a call takes on a card.
#pragma once

#include <optional>

#include "backends/cuda/runtime/session.h"
#include "backends/cuda/sm80/shapes.h"
#include "plan/problem.h"

namespace maskfuse::cuda::sm80 {

template <class Shape>
struct Choice {
  Shape shape;
  Footprint footprint;
};

/// For thread blocks of `rows` rows, or of as many as fit. Empty if not even one warp's do.
std::optional<Choice<ForwardShape>> choose_forward(const Session& session, const Problem& problem,
                                                   int64_t rows, bool decodes);

std::optional<Choice<BackwardShape>> choose_backward(const Session& session,
                                                     const Problem& problem);

}  // namespace maskfuse::cuda::sm80
