#pragma once

#include "maskfuse/view.h"

namespace maskfuse::cuda {

/// What backward needs of each row, as arrays [B, H, Lq] of the wide dtype in scratch memory.
struct RowTerms {
  /// With P the probabilities, d score = P · (dP − baseline), where baseline = out · d out − d lse.
  View baselines;

  /// The sink's probability, by the log-sum-exp. A kernel that finds that too large corrects it.
  View sink_shares;

  /// Forward ran on other kernels, whose large scores differ from backward's in the last bits.
  bool scores_differ = false;
};

}  // namespace maskfuse::cuda
