#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backends/cuda/runtime/session.h"

namespace maskfuse::cuda {

/// The library's own memory on one device, for what outlives a call: a mask's plans.
///
/// A mask may die where CUDA must not be called: in a graph's destructor, during a capture, after
/// its stream is gone. So a release only takes note, and a later allocation does the freeing.
class Pool {
 public:
  /// The device must be current.
  static Pool& of(int device);

  /// Memory for work on `queue`, filled from `contents` if there are any. For a capture it is ready
  /// at once, and must not be released before the graph is.
  std::shared_ptr<void> allocate(const Queue& queue, cudaStream_t stream, size_t bytes,
                                 const void* contents = nullptr);

 private:
  struct Released {
    void* memory;
    Queue queue;
  };

  explicit Pool(int device);
  void free_released(const Queue& queue, cudaStream_t stream);

  cudaMemPool_t pool_ = nullptr;
  cudaStream_t side_stream_ = nullptr;  // Stands in for a stream that is capturing.
  std::mutex mutex_;
  std::vector<Released> released_;
};

/// While it exists, this thread may make calls that a capture in progress would otherwise refuse.
class BesideCapture {
 public:
  BesideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  BesideCapture(const BesideCapture&) = delete;
  BesideCapture& operator=(const BesideCapture&) = delete;
  ~BesideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace maskfuse::cuda
