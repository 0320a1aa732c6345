#pragma once

#include "backends/cuda/runtime/session.h"
#include "plan/problem.h"

namespace maskfuse::cuda {

/// Tables of places go on for a tile of this size past their last token, so that kernels read
/// whole tiles without a check.
inline constexpr int32_t kPlacesTile = 128;

/// A problem in the form that kernels take by value, with its tables in device memory.
struct Call {
  ConstView q;
  ConstView k;
  ConstView v;
  KeyStore store;

  int32_t heads;
  int32_t group;
  int32_t queries;
  int32_t keys;

  Scoring scoring;
  PlacesView places;
  const uint64_t* seed_offset;

  static Call of(Session& session, const Problem& problem);

  /// What `Dropout::keeps` takes for a query.
  MASKFUSE_PORTABLE uint32_t dropout_stream(int32_t sample, int32_t head, int32_t query) const {
    Dropout dropout = scoring.dropout;
    if (seed_offset != nullptr) dropout.seed += *seed_offset;
    return dropout.row_stream(sample, head, places.whole_queries(sample, query));
  }
};

}  // namespace maskfuse::cuda
