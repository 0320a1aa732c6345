// Every check on an attention call, made once for all back ends.
#pragma once

#include <span>
#include <string_view>

#include "plan/problem.h"

namespace maskfuse {

/// Checks the inputs and plans the mask. `v` is absent for `attention_weights`.
Problem make_problem(std::string_view call, const ConstView& q, const ConstView& k,
                     const std::optional<ConstView>& v, const Mask& mask, const Options& options);

void check_results(const Problem& problem, const View& out, const std::optional<View>& lse);
void check_weights(const Problem& problem, const View& weights);

/// Gives the gradients back with `d_bias` on four axes, as the problem has the bias.
Gradients check_gradients(const Problem& problem, const Options& options, const Upstream& upstream,
                          const Gradients& gradients);

void check_merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
                 const View& lse);

}  // namespace maskfuse
