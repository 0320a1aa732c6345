#pragma once

#include "backends/cuda/runtime/session.h"
#include "plan/problem.h"
#include "score/dropout.h"

namespace maskfuse::cuda {

/// A problem in the form that kernels take by value. An absent array has null data.
struct Call {
  ConstView q;
  ConstView k;
  ConstView v;
  ConstView bias;
  ConstView sinks;
  ConstView alibi;

  int32_t heads;
  int32_t group;
  int32_t queries;
  int32_t keys;

  double scale;
  double softcap;  ///< 0 for none.

  int64_t shared_offset;
  const int64_t* offsets;  ///< One for each sample, or null.

  Dropout base_dropout;
  const uint64_t* seed_offset;

  static Call of(Session& session, const Problem& problem);

  /// The position p of a query.
  MASKFUSE_PORTABLE int64_t position(int32_t sample, int32_t query) const {
    return query + (offsets != nullptr ? offsets[sample] : shared_offset);
  }

  MASKFUSE_PORTABLE Dropout dropout() const {
    Dropout result = base_dropout;
    if (seed_offset != nullptr) result.seed += *seed_offset;
    return result;
  }
};

}  // namespace maskfuse::cuda
