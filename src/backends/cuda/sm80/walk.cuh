#pragma once

#include "backends/cuda/planning/strips.h"

namespace maskfuse::cuda::sm80 {

/// Goes along a strip, in kSteps steps for each tile. A kernel loads the next step while it works
/// on this one, so this is a cursor and not a loop.
template <int kSteps>
class Walk {
 public:
  __device__ Walk(const Strips& strips, int32_t sample, int32_t head, int32_t block)
      : strips_(&strips) {
    const Strip strip = strips.of(sample, head, block);
    next_ = static_cast<uint32_t>(strip.runs - strips.runs);
    end_ = next_ + strip.count;
  }

  /// False at the end. `own(step)` is the first step from there on that is not someone else's.
  template <class Own>
  __device__ __forceinline__ bool advance(const Own& own) {
    for (step_ = own(step_ + 1); step_ >= stop_ >> 1; ++next_) {
      if (next_ == end_) return false;
      const TileRun run = strips_->runs[next_];
      step_ = own(run.begin * kSteps);
      stop_ = 2 * run.end * kSteps + run.partial;
    }
    return true;
  }

  __device__ bool advance() {
    return advance([](int32_t step) { return step; });
  }

  __device__ int32_t step() const { return step_; }
  __device__ bool partial() const { return (stop_ & 1) != 0; }

 private:
  const Strips* strips_;
  uint32_t next_;  // Run.
  uint32_t end_;
  int32_t step_ = 0;
  int32_t stop_ = 0;  // Twice the run's end, plus 1 if it is partial: registers are scarce.
};

}  // namespace maskfuse::cuda::sm80
