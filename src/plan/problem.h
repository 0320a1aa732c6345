#pragma once

#include <memory>
#include <optional>

#include "layout/keys.h"
#include "maskfuse/attention.h"
#include "plan/places.h"
#include "plan/plan.h"
#include "score/scoring.h"

namespace maskfuse {

class Outline;

namespace cuda {
struct Scan;
}

/// A call that has been validated and planned: what a back end receives.
struct Problem {
  ConstView q;
  ConstView k;
  ConstView v;     ///< For `attention_weights`, k with no channels.
  KeyStore store;  ///< Where in k and v each sample's keys lie.

  int64_t batch = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t head_size = 0;
  int64_t value_size = 0;

  Scoring scoring;
  std::shared_ptr<const Places> places;  ///< Set only with alibi or dropout.

  /// The mask, in one of three forms. On the host it is always the first.
  std::shared_ptr<const Plan> plan;
  std::shared_ptr<const Outline> outline;
  std::shared_ptr<const cuda::Scan> scan;

  int threads = 1;
  const cuda::Context* cuda = nullptr;

  MaskShape mask_shape() const { return {batch, heads, queries, keys}; }

  /// Query heads for each K/V head.
  int64_t group() const { return heads / kv_heads; }
};

}  // namespace maskfuse
