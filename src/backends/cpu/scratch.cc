#include "backends/cpu/scratch.h"

#include <array>
#include <new>
#include <utility>

#include "backends/cpu/tiles/block.h"

namespace maskfuse::cpu {
namespace {

constexpr std::align_val_t kAlignment{kCacheLine};

/// The blocks that a thread has finished with. It has no destructor, so that a call from the
/// destructor of a static object still finds it.
class Spares {
 public:
  void* take(size_t bytes) {
    for (Spare& spare : spares_) {
      if (spare.bytes == bytes) return std::exchange(spare, {}).memory;
    }
    thread_local const FreeAtExit free_at_exit{*this};
    return operator new(bytes, kAlignment);
  }

  void put(void* memory, size_t bytes) {
    if (bytes > kLargest) return operator delete(memory, kAlignment);
    for (Spare& spare : spares_) {
      if (spare.memory != nullptr) continue;
      spare = {memory, bytes};
      return;
    }
    evicted_ = (evicted_ + 1) % spares_.size();
    operator delete(std::exchange(spares_[evicted_], {memory, bytes}).memory, kAlignment);
  }

 private:
  static constexpr size_t kLargest = size_t{1} << 19;

  struct Spare {
    void* memory = nullptr;
    size_t bytes = 0;
  };

  struct FreeAtExit {
    Spares& owner;

    ~FreeAtExit() {
      for (Spare& spare : owner.spares_)
        operator delete(std::exchange(spare, {}).memory, kAlignment);
    }
  };

  std::array<Spare, 24> spares_;
  size_t evicted_ = 0;
};

thread_local Spares spares;

// Where an empty matrix points, since `from` adds a lane to its address all the same.
std::array<double, kBlockLanes> nowhere;

}  // namespace

ScratchMemory::ScratchMemory(size_t bytes)
    : memory_(bytes > 0 ? spares.take(bytes) : nullptr, {bytes}) {}

void* ScratchMemory::get() const { return memory_ ? memory_.get() : nowhere.data(); }

void ScratchMemory::GiveBack::operator()(void* memory) const { spares.put(memory, bytes); }

}  // namespace maskfuse::cpu
