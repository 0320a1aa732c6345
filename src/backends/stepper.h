#pragma once

#include <span>

#include "backends/memory.h"
#include "plan/plan.h"

namespace maskfuse {

/// A cache's lengths and page table in device memory, where each replay of a graph moves them on.
/// A replay that finds no room stalls: it touches no page, and its results are NaN.
class Stepper {
 public:
  struct Progress {
    int32_t room = -1;   ///< The tokens that each sample may gain. Negative if all replays stall.
    int32_t tokens = 0;  ///< Those that each has gained,
    int32_t newest = 0;  ///< the last step's among them.
    int32_t stalled = 0;
  };

  virtual ~Stepper() = default;

  // These two act at once, even during a capture. The first waits for the device.
  virtual Progress progress() = 0;
  virtual void set(const Progress& progress, std::span<const int32_t> lengths = {},
                   std::span<const int32_t> pages = {}) = 0;

  /// [B, pages]
  virtual ConstView pages() const = 0;

  // The rest are captured, on the stream of `memory`.

  /// Moves each sample on by `rows` tokens, and gives the runs that take them to their pages.
  virtual std::span<const TokenRun> advance(Memory& memory, int64_t rows) = 0;

  /// The mask of each sample's last `queries` tokens. Row n of `by_position` is that of a query at
  /// position n − queries.
  virtual Mask mask(Memory& memory, const Plan& by_position, int64_t queries) = 0;

  virtual void spoil_if_stalled(Memory& memory, const View& result) = 0;
};

}  // namespace maskfuse
