#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "maskfuse/cuda.h"

namespace maskfuse::cuda {

/// Throws std::runtime_error unless the call succeeded.
void check(cudaError_t status, const char* doing);

/// A function of the driver. The library is not linked to one, so that it loads without a GPU.
void* driver_function(const char* name);

/// Work with the same queue runs in order. A capture counts as a queue of its own.
struct Queue {
  int device = 0;
  bool capturing = false;
  uint64_t id = 0;  ///< The stream's or the capture's.

  bool operator==(const Queue&) const = default;

  /// Tells queues apart in a `Memo`.
  int64_t key() const {
    return static_cast<int64_t>((id << 10 | device) << 1 | (capturing ? 1 : 0));
  }
};

/// One call's hold on a device: makes it current, and keeps the memory that the call's work uses.
class Session {
 public:
  Session(Device device, const Context& context);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  const Context& context() const { return context_; }
  cudaStream_t stream() const { return static_cast<cudaStream_t>(context_.stream); }
  const Queue& queue() const { return queue_; }
  int multiprocessors() const { return attribute(cudaDevAttrMultiProcessorCount); }
  size_t shared_bytes() const { return attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin); }
  bool on_hopper() const { return attribute(cudaDevAttrComputeCapabilityMajor) == 9; }

  /// Memory for work on this queue, from the caller's allocator.
  std::shared_ptr<void> allocate(size_t bytes);

  /// The same, until the session ends.
  template <class T>
  T* scratch(int64_t count) {
    auto memory = allocate(count * sizeof(T));
    hold(memory);
    return static_cast<T*>(memory.get());
  }

  /// Keeps what `allocate` gave, or its owner, until the session ends.
  void hold(std::shared_ptr<const void> memory) { kept_.push_back(std::move(memory)); }

  /// Lasting memory of `size` bytes for this queue, which begins with a copy of `bytes`. What is
  /// made in a capture serves every capture.
  std::shared_ptr<void> upload(std::span<const std::byte> bytes, size_t size);

  /// Keeps uploaded memory until the session ends, or for as long as the captured graph exists.
  void keep(std::shared_ptr<void> memory);

 private:
  int attribute(cudaDeviceAttr which) const;

  const Context& context_;
  Queue queue_;
  cudaGraph_t graph_ = nullptr;
  CUcontext outer_ = nullptr;
  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace maskfuse::cuda
