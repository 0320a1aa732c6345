#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/cuda/runtime/session.h"

namespace maskfuse::cuda {

/// Queues a copy without waiting for the stream. `bytes` may change as soon as this returns.
void copy_to_device(void* address, std::span<const std::byte> bytes, cudaStream_t stream);

/// The library's own memory on one device, for when the caller's allocator cannot serve.
///
/// A mask may die where CUDA must not be called: in a graph's destructor, during a capture, after
/// its stream is gone. So a release only takes note, and a later allocation does the freeing.
class Pool {
 public:
  /// The device must be current.
  static Pool& of(int device);

  /// Memory for work on `queue`, which begins with `contents`. For a capture it is ready at once,
  /// and must not be released before the graph is.
  std::shared_ptr<void> allocate(const Queue& queue, cudaStream_t stream, size_t bytes,
                                 std::span<const std::byte> contents = {});

  /// Follows all work that may use the queue's memory, so that other queues can tell when it ends.
  void note_work(const Queue& queue, cudaStream_t stream);

 private:
  /// A queue that has memory of the pool. The event outlives its stream.
  struct User {
    int64_t blocks = 0;
    cudaEvent_t last_work = nullptr;  ///< Null for a capture.
    std::vector<void*> released;
  };

  explicit Pool(int device) : device_(device) {}
  void create();
  void free_released(const Queue& queue, cudaStream_t stream);

  int device_;
  cudaMemPool_t pool_ = nullptr;
  cudaStream_t side_stream_ = nullptr;  // Stands in for a stream that is capturing.
  std::mutex mutex_;                    // No CUDA call that may wait is made under it.
  std::once_flag created_;
  std::map<int64_t, User> users_;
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
