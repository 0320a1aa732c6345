// cp.async.bulk, with and without a tensor map. A load spoils its destination at once and fills it
// late; a store reads and writes late.
#include <algorithm>
#include <cstring>
#include <memory>

#include "headers/hopper.h"
#include "machine/machine.h"

namespace stand_in {
namespace {

constexpr uint32_t kChunkBytes = sizeof(uint4);

/// 16 bytes of shared memory, and the global memory that the first `bytes` of them stand for.
struct Piece {
  uint32_t shared;
  std::byte* global;
  uint32_t bytes;
};
using Pieces = std::vector<Piece>;

Pieces pieces_of(uint32_t shared, const void* global, uint32_t bytes) {
  if ((shared | reinterpret_cast<uintptr_t>(global) | bytes) % kChunkBytes != 0) {
    fault("a bulk copy is not aligned to 16 bytes");
  }
  auto* const first = static_cast<std::byte*>(const_cast<void*>(global));
  Pieces pieces;
  for (uint32_t at = 0; at < bytes; at += kChunkBytes)
    pieces.push_back({shared + at, first + at, kChunkBytes});
  return pieces;
}

Pieces pieces_of(uint32_t shared, const CUtensorMap& map, const Coordinates& corner) {
  if (shared % 128 != 0) fault("a tensor copy is not aligned to 128 bytes");
  const uint32_t width = is_mistaken("swizzle") ? map.swizzle_bytes / 2 : map.swizzle_bytes;
  const uint32_t row_bytes = map.box[0] * map.strides[0];
  Pieces pieces;
  for (uint32_t at = 0; at < row_bytes * map.box[1] * map.box[2] * map.box[3]; at += kChunkBytes) {
    int64_t offset = 0;
    int64_t bytes = kChunkBytes;
    uint32_t rest = at / map.strides[0];
    for (int axis = 0; axis < 4; rest /= map.box[axis++]) {
      const int64_t index = corner[axis] + int64_t{rest % map.box[axis]};
      const int64_t left = index < 0 ? 0 : map.shape[axis] - index;
      bytes = std::clamp<int64_t>(left * (axis == 0 ? map.strides[0] : kChunkBytes), 0, bytes);
      offset += index * map.strides[axis];
    }
    pieces.push_back({swizzled(shared + at, width), bytes > 0 ? map.data + offset : map.data,
                      static_cast<uint32_t>(bytes)});
  }
  return pieces;
}

void write_shared(Block& block, uint32_t address, const uint4& chunk) {
  std::memcpy(block.at(address, kChunkBytes), &chunk, kChunkBytes);
  std::memcpy(block.published_at(address, kChunkBytes), &chunk, kChunkBytes);
}

void begin_load(Pieces pieces, Mbarrier& arrived) {
  Block& block = own_block();
  for (const Piece& piece : pieces) write_shared(block, piece.shared, {~0U, ~0U, ~0U, ~0U});
  ++block.loads;
  finish_late([&block, &arrived, pieces = std::move(pieces)] {
    for (const Piece& piece : pieces) {
      uint4 chunk = {};
      std::memcpy(&chunk, piece.global, piece.bytes);
      write_shared(block, piece.shared, chunk);
    }
    --block.loads;
    arrived.expect(-static_cast<int32_t>(pieces.size() * kChunkBytes));
  });
}

void begin_store(Pieces pieces, void (*write)(const Piece&, const uint4&)) {
  own_block().publish();
  const auto source = std::make_shared<Snapshot>();
  for (const Piece& piece : pieces) source->add(piece.shared);
  self->stores.push_back({[source] { source->check_unchanged("a bulk copy"); },
                          [source, write, pieces = std::move(pieces)] {
                            const uint4* chunk = source->chunks.data();
                            for (const Piece& piece : pieces) write(piece, *chunk++);
                          },
                          self->store_groups});
}

}  // namespace

void load_box(void* shared, const CUtensorMap& map, const Coordinates& corner, Mbarrier& arrived) {
  begin_load(pieces_of(shared_address(shared), map, corner), arrived);
}

void load_bytes(void* shared, const void* global, uint32_t bytes, Mbarrier& arrived) {
  begin_load(pieces_of(shared_address(shared), global, bytes), arrived);
}

void store_box(const void* shared, const CUtensorMap& map, const Coordinates& corner) {
  begin_store(
      pieces_of(shared_address(shared), map, corner),
      [](const Piece& to, const uint4& chunk) { std::memcpy(to.global, &chunk, to.bytes); });
}

void add_floats(void* global, uint32_t shared, uint32_t bytes) {
  begin_store(pieces_of(shared, global, bytes), [](const Piece& to, const uint4& chunk) {
    auto* sum = reinterpret_cast<float*>(to.global);
    for (const float term : std::bit_cast<std::array<float, 4>>(chunk)) *sum++ += term;
  });
}

void commit_stores() { ++self->store_groups; }

void wait_for_stores(int running, bool only_reads) {
  if (is_mistaken(only_reads ? "cp.async.bulk.wait_group.read" : "cp.async.bulk.wait_group"))
    return;
  std::erase_if(self->stores, [&](Store& store) {
    if (store.group >= self->store_groups - running) return false;
    if (store.read) std::exchange(store.read, nullptr)();
    if (!only_reads) store.write();
    return !only_reads;
  });
}

}  // namespace stand_in
