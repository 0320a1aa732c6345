#include "backends/cuda/runtime/pool.h"

#include <algorithm>

namespace maskfuse::cuda {

void copy_to_device(void* address, std::span<const std::byte> bytes, cudaStream_t stream) {
  constexpr size_t kPieceBytes = 64 << 10;  // A larger copy of pageable memory may wait.
  for (size_t first = 0; first < bytes.size(); first += kPieceBytes) {
    check(cudaMemcpyAsync(static_cast<std::byte*>(address) + first, &bytes[first],
                          std::min(kPieceBytes, bytes.size() - first), cudaMemcpyHostToDevice,
                          stream),
          "copying a plan to the device");
  }
}

Pool& Pool::of(int device) {
  static std::mutex mutex;
  static auto& pools = *new std::map<int, Pool*>;  // Never destroyed: masks may outlive statics.
  const std::scoped_lock lock(mutex);
  Pool*& pool = pools[device];
  if (pool == nullptr) pool = new Pool(device);
  return *pool;
}

void Pool::create() {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device_;
  check(cudaMemPoolCreate(&pool_, &properties), "creating a memory pool");
  uint64_t kept_bytes = 64 << 20;  // Or each synchronisation would hand everything back.
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
        "creating a memory pool");
  check(cudaStreamCreateWithFlags(&side_stream_, cudaStreamNonBlocking), "creating a stream");
}

std::shared_ptr<void> Pool::allocate(const Queue& queue, cudaStream_t stream, size_t bytes,
                                     std::span<const std::byte> contents) {
  const BesideCapture beside_capture;
  std::call_once(created_, [&] { create(); });
  if (queue.capturing) stream = side_stream_;
  free_released(queue, stream);

  void* address = nullptr;
  check(cudaMallocFromPoolAsync(&address, bytes, pool_, stream), "allocating memory");
  std::unique_lock lock(mutex_);
  User& user = users_[queue.key()];
  if (user.last_work == nullptr && !queue.capturing) {
    check(cudaEventCreateWithFlags(&user.last_work, cudaEventDisableTiming), "creating an event");
  }
  ++user.blocks;
  lock.unlock();
  const std::shared_ptr<void> memory(address, [this, &user](void* released) {
    const std::scoped_lock lock(mutex_);
    user.released.push_back(released);
  });
  copy_to_device(address, contents, stream);
  if (queue.capturing) check(cudaStreamSynchronize(stream), "copying a plan to the device");
  return memory;
}

void Pool::note_work(const Queue& queue, cudaStream_t stream) {
  if (queue.capturing) return;
  std::unique_lock lock(mutex_);
  const auto user = users_.find(queue.key());
  if (user == users_.end()) return;
  ++user->second.blocks;  // Keeps the event, as recording it may wait for room in the stream.
  lock.unlock();
  cudaEventRecord(user->second.last_work, stream);
  lock.lock();
  --user->second.blocks;
}

void Pool::free_released(const Queue& queue, cudaStream_t stream) {
  std::vector<void*> due;
  {
    const std::scoped_lock lock(mutex_);
    for (auto entry = users_.begin(); entry != users_.end();) {
      auto& [key, user] = *entry;
      // A graph lets go of its memory only after its last replay has ended.
      if (!user.released.empty() && (key == queue.key() || user.last_work == nullptr ||
                                     cudaEventQuery(user.last_work) == cudaSuccess)) {
        due.insert(due.end(), user.released.begin(), user.released.end());
        user.blocks -= std::ssize(user.released);
        user.released.clear();
      }
      const bool is_done = user.blocks == 0 && key != queue.key();
      if (is_done && user.last_work != nullptr) cudaEventDestroy(user.last_work);
      entry = is_done ? users_.erase(entry) : std::next(entry);
    }
  }
  for (void* memory : due) check(cudaFreeAsync(memory, stream), "freeing memory");
}

}  // namespace maskfuse::cuda
