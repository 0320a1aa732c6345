#include "backends/cuda/runtime/pool.h"

#include <map>

namespace maskfuse::cuda {

Pool& Pool::of(int device) {
  static std::mutex mutex;
  static auto& pools = *new std::map<int, Pool*>;  // Never destroyed: masks may outlive statics.
  const std::scoped_lock lock(mutex);
  Pool*& pool = pools[device];
  if (pool == nullptr) pool = new Pool(device);
  return *pool;
}

Pool::Pool(int device) {
  const BesideCapture beside_capture;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  check(cudaMemPoolCreate(&pool_, &properties), "creating a memory pool");
  uint64_t kept_bytes = 64 << 20;  // Or each synchronisation would hand everything back.
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
        "creating a memory pool");
  check(cudaStreamCreateWithFlags(&side_stream_, cudaStreamNonBlocking), "creating a stream");
}

std::shared_ptr<void> Pool::allocate(const Queue& queue, cudaStream_t stream, size_t bytes,
                                     const void* contents) {
  const BesideCapture beside_capture;
  if (queue.capturing) stream = side_stream_;
  free_released(queue, stream);

  void* address = nullptr;
  check(cudaMallocFromPoolAsync(&address, bytes, pool_, stream), "allocating memory");
  const std::shared_ptr<void> memory(address, [this, queue](void* released) {
    const std::scoped_lock lock(mutex_);
    released_.push_back({released, queue});
  });
  if (contents != nullptr) {
    check(cudaMemcpyAsync(address, contents, bytes, cudaMemcpyHostToDevice, stream),
          "copying a plan to the device");
  }
  if (queue.capturing) check(cudaStreamSynchronize(stream), "copying a plan to the device");
  return memory;
}

void Pool::free_released(const Queue& queue, cudaStream_t stream) {
  std::vector<void*> due;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(released_, [&](const Released& released) {
      // A graph lets go of its memory only after its last replay has ended.
      const bool is_due = released.queue == queue || released.queue.capturing;
      if (is_due) due.push_back(released.memory);
      return is_due;
    });
  }
  for (void* memory : due) check(cudaFreeAsync(memory, stream), "freeing memory");
}

}  // namespace maskfuse::cuda
