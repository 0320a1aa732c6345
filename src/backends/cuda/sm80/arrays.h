// Arrays in the forms that the kernels read and write: where they lie if possible, or else copies.
#pragma once

#include "backends/cuda/sm80/arguments.h"

namespace maskfuse::cuda::sm80 {

/// With rows of whole aligned chunks.
ConstView readable(Session& session, const ConstView& array);

/// As `Arguments` describes it, for a call in `dtype`.
ConstView readable_bias(Session& session, ConstView bias, DType dtype);

/// Where the kernels write a result. `deliver` must follow them.
View writable(Session& session, const View& result);
void deliver(Session& session, const View& written, const View& result);

/// Zeros for the kernel to add d score to, and the masks that go with them. `deliver_bias_sums`
/// must follow it.
void prepare_bias_sums(Session& session, const View& d_bias, const BackwardShape& shape,
                       BackwardArguments& arguments);
void deliver_bias_sums(Session& session, View sums, const View& d_bias);

}  // namespace maskfuse::cuda::sm80
