// The state of a running grid, which the instructions share.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "headers/hopper.h"
#include "machine/fiber.h"
#include "machine/settings.h"

namespace stand_in {

struct Block;
struct Warp;

/// A copy out of shared memory. It reads when its thread waits for that, and writes when its
/// thread waits for that or the grid ends.
struct Store {
  std::function<void()> read;  ///< Null once it has.
  std::function<void()> write;
  int group;
};

/// Bytes of shared memory, as an asynchronous instruction found them when it was issued.
struct Snapshot {
  std::vector<uint32_t> addresses;
  std::vector<uint4> chunks;

  void add(uint32_t address);
  void check_unchanged(const char* reader) const;
};

/// A warp's share of one wgmma.
struct Product {
  ProductForm form;
  Snapshot left;  ///< Empty where it is in registers.
  Snapshot right;
  std::array<ProductRegisters, kLanes> registers;
  int group;
};

struct Thread {
  Fiber* fiber;
  Warp* warp;
  int lane;
  const char* awaited = nullptr;
  std::pair<const uint32_t*, uint32_t> polled;

  std::vector<std::pair<uint4*, const uint4*>> copies;  ///< Its cp.async in flight: to, from.
  int copy_waits = 0;

  std::vector<Store> stores;
  int store_groups = 0;
  size_t products = 0;  ///< How many of its warp's it has issued.
  int product_groups = 0;
};

struct Warp {
  Block* block;
  int number;
  std::array<Thread, kLanes> threads;
  uint32_t alive = 0;
  uint32_t ready = 0;

  uint32_t arrived = 0;  ///< At `instruction`, which all lanes must execute together.
  const char* instruction = nullptr;
  uint32_t meetings = 0;
  std::array<std::array<uint64_t, kLanes>, 2> values;

  struct {
    double left[16][16], right[8][16];
  } factors[2];  ///< Of an mma.sync, with the terms last.

  std::deque<Product> products;
};

struct Block {
  struct alignas(1024) Page {
    std::byte bytes[1024];
  };

  unsigned number;
  std::deque<Warp> warps;
  int alive = 0;
  std::array<int, 16> arrivals = {};  ///< At each hardware barrier.
  std::vector<const void*> mbarriers;
  std::map<int, std::vector<uint4>> variables;

  /// Dynamic shared memory as threads see it, and as the async proxy does. A fence in any thread
  /// publishes the writes of all, which is more than a GPU promises.
  std::vector<Page> shared;
  std::vector<Page> published;
  bool fenced = false;
  int loads = 0;  ///< In flight.

  std::byte* at(uint32_t address, size_t bytes);
  std::byte* published_at(uint32_t address, size_t bytes);
  void publish();
};

inline Thread* self = nullptr;
inline Block& own_block() { return *self->warp->block; }

/// Ends the grid, and makes its launch throw.
[[noreturn]] void fault(const std::string& what);

/// Runs the other threads until one wakes those that sleep on `event`.
void sleep_on(const void* event, const char* instruction);
void wake(const void* event);

/// Runs `finish` once no thread can go on without it.
void finish_late(std::function<void()> finish);

/// Completes the block's __syncthreads if it waited only for threads that have ended.
void leave_barriers(Block& block);

/// The 128-, 64- or 32-byte swizzle: the low bits of the line's number permute its 16-byte chunks.
inline uint32_t swizzled(uint32_t address, uint32_t width) {
  return address ^ (address >> 7 & (width / 16 - 1)) << 4;
}

}  // namespace stand_in
