#pragma once

#include "backends/cuda/planning/strips.h"

namespace maskfuse::cuda::sm80 {

/// Goes along a strip, in kSteps steps for each tile. A kernel loads the next step while it works
/// on this one, so this is a cursor and not a loop.
template <int kSteps>
class Walk {
 public:
  __device__ explicit Walk(const Strip& strip) : run_(strip.runs), runs_left_(strip.count) {}

  /// False at the end. `own(step)` is the first step from there on that is not someone else's.
  template <class Own>
  __device__ __forceinline__ bool advance(const Own& own) {
    for (step_ = own(step_ + 1); step_ >= stop_; ++run_, --runs_left_) {
      if (runs_left_ == 0) return false;
      step_ = own(run_->begin * kSteps);
      stop_ = run_->end * kSteps;
      partial_ = run_->partial;
    }
    return true;
  }

  __device__ bool advance() {
    return advance([](int32_t step) { return step; });
  }

  __device__ int32_t step() const { return step_; }
  __device__ bool partial() const { return partial_; }

 private:
  const TileRun* run_;
  uint32_t runs_left_;
  int32_t step_ = 0;
  int32_t stop_ = 0;
  bool partial_ = false;
};

}  // namespace maskfuse::cuda::sm80
