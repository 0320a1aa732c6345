// Decoding is bound by memory. So a task takes all the queries that read a K/V head, which is then
// read once, and a part of its keys, so that a few long samples fill the device.
#pragma once

#include <algorithm>

#include "backends/cuda/planning/schedule.h"
#include "backends/cuda/runtime/session.h"
#include "core/text.h"
#include "plan/problem.h"

namespace maskfuse::cuda {

inline constexpr int kMaxDecodeQueries = 16;
inline constexpr int kMaxParts = 64;
inline constexpr int kStretchTiles = 4;

/// Stretches of kStretchTiles tiles are dealt to kMaxParts parts in turn, so that where a sample's
/// keys are cut does not depend on how many the call has.
struct Split {
  int32_t heads;  ///< Of a task.
  int32_t parts;
  float2* sums;  ///< [B, H, parts · Lq]: each part's peak element and total weight.

  static Split of(const Problem& problem, int32_t heads, int32_t tile_keys) {
    const int64_t stretches = ceil_div<int64_t>(problem.keys, kStretchTiles * tile_keys);
    return {heads, static_cast<int32_t>(std::min<int64_t>(stretches, kMaxParts))};
  }

  /// For `explain`.
  std::string method(int64_t rows, int64_t keys) const {
    return concat("decoding, with the queries of ", heads, " heads in tiles of ", rows, " x ", keys,
                  ", and the keys in ", parts, " parts");
  }

  /// Gives `schedule` a task for each part, and allocates `sums`. The result is for the parts'
  /// outputs, not yet normalised: float32 [B, H, parts · Lq, channels].
  View prepare(Session& session, const Problem& problem, int64_t channels, Schedule& schedule) {
    schedule.grid = task_grid(Pass::kBackward, problem.batch, problem.kv_heads, 1, parts);
    schedule.grid.members = ceil_div<int64_t>(problem.group(), heads);
    schedule.order = nullptr;
    schedule.tasks = schedule.grid.count();

    const int64_t rows = problem.batch * problem.heads * parts * problem.queries;
    auto* const outputs = session.scratch<float>(rows * (channels + 2));
    sums = reinterpret_cast<float2*>(outputs + rows * channels);
    return view(outputs, {problem.batch, problem.heads, parts * problem.queries, channels});
  }

  /// For a row of those outputs.
  MASKFUSE_PORTABLE float2& sums_of(const View& outputs, int32_t sample, int32_t head,
                                    int32_t row) const {
    return sums[(sample * outputs.shape[1] + head) * outputs.shape[2] + row];
  }
};

}  // namespace maskfuse::cuda
