// Attention on a GPU's ordinary arithmetic units: any dtype, head size, strides and options, on
// sm_80 and later. Each result is summed by one thread in one order, so every run has the same
// bits.
#pragma once

#include <span>

#include "backends/cuda/row_terms.h"
#include "backends/cuda/runtime/session.h"
#include "backends/kernel.h"

namespace maskfuse::cuda::plain {

Work work(const Problem& problem);

/// An `lse` with null data is not written.
void forward(Session& session, const Problem& problem, const View& out, const View& lse);
void weights(Session& session, const Problem& problem, const View& weights);

RowTerms row_terms(Session& session, const Problem& problem, const Upstream& upstream);

/// Every gradient but that of the sinks, which must come after these.
void backward(Session& session, const Problem& problem, const Upstream& upstream,
              const RowTerms& terms, const Gradients& gradients);
void sink_gradient(Session& session, const Problem& problem, const RowTerms& terms,
                   const View& d_sinks);

void merge(Session& session, std::span<const ConstView> outs, std::span<const ConstView> lses,
           const View& out, const View& lse);

void fill_zero(Session& session, const View& array);

/// A row-major array in scratch memory.
View scratch_array(Session& session, const Extents& shape, DType dtype);

/// Fills `to`, which is not float64, from an array with the same rows. Those may be of any length
/// and dtype; where they are shorter, zeros follow.
void copy(Session& session, const ConstView& from, const View& to);

}  // namespace maskfuse::cuda::plain
