// What a cache asks of the memory that holds it, on the host or a device.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/memo.h"
#include "layout/keys.h"
#include "maskfuse/cuda.h"

namespace maskfuse {

class Stepper;

/// Consecutive rows of one array [slabs, H, rows, D], and where they go in another.
struct TokenRun {
  KeyPlace from;
  KeyPlace to;
  int64_t count;
};

/// No row is both read and written. A target with null data is left out.
struct Transfer {
  ConstView from;
  View to;
};

struct Allocation {
  std::shared_ptr<void> owner;
  std::byte* data = nullptr;
  size_t bytes = 0;
};

/// Values on the host, which go to a device once, however many layers read them.
template <class T>
struct Mirrored : std::vector<T> {
  std::unique_ptr<Memo> copies = std::make_unique<Memo>();
};

/// One call's access to a device's memory. On a GPU its work is queued on the call's stream.
class Memory {
 public:
  virtual ~Memory() = default;

  /// Keeps the contents, which may move.
  virtual void grow(Allocation& allocation, size_t bytes) = 0;

  /// Memory that lasts as long as this object.
  virtual std::byte* scratch(size_t bytes) = 0;

  /// Host memory as the device reads it. `copies` remembers it, so it must not change.
  virtual const void* upload(std::span<const std::byte> bytes, const Memo& copies) = 0;

  template <class T>
  std::span<const T> upload(const Mirrored<T>& values) {
    const void* copy = upload(std::as_bytes(std::span<const T>(values)), *values.copies);
    return {static_cast<const T*>(copy), values.size()};
  }

  /// Waits for the work that is queued.
  virtual void download(const void* from, std::span<std::byte> to) = 0;

  /// Carries out the runs, which lie in this memory, for both pairs of arrays.
  virtual void copy(const std::array<Transfer, 2>& transfers, std::span<const TokenRun> runs) = 0;

  /// If the work is recorded in a graph and not run, a number that tells that capture from others.
  virtual std::optional<uint64_t> capture() const { return std::nullopt; }

  /// For `batch` samples of up to `pages` pages. Null where there are no graphs.
  virtual std::shared_ptr<Stepper> new_stepper(int64_t /*batch*/, int64_t /*pages*/,
                                               int64_t /*page_size*/) {
    return nullptr;
  }
};

std::unique_ptr<Memory> open_memory(Device device, const cuda::Context& context, int threads = 1);

namespace cuda {
std::unique_ptr<Memory> device_memory(Device device, const Context& context);
}

}  // namespace maskfuse
