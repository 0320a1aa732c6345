#include <algorithm>
#include <cstring>

#include "headers/hopper.h"
#include "machine/machine.h"

namespace stand_in {

constexpr uint32_t kFirstAddress = 1024;  // A GPU keeps what lies below for itself.

std::byte* Block::at(uint32_t address, size_t bytes) {
  if (address < kFirstAddress || address - kFirstAddress + bytes > shared.size() * sizeof(Page)) {
    fault("address " + std::to_string(address) + " is outside shared memory");
  }
  return reinterpret_cast<std::byte*>(shared.data()) + (address - kFirstAddress);
}

std::byte* Block::published_at(uint32_t address, size_t bytes) {
  return reinterpret_cast<std::byte*>(published.data()) +
         (at(address, bytes) - at(kFirstAddress, 0));
}

void Block::publish() {
  if (fenced) published = shared;
  fenced = false;
}

void Snapshot::add(uint32_t address) {
  addresses.push_back(address);
  chunks.push_back(*reinterpret_cast<uint4*>(own_block().published_at(address, sizeof(uint4))));
}

void Snapshot::check_unchanged(const char* reader) const {
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (std::memcmp(own_block().at(addresses[i], sizeof(uint4)), &chunks[i], sizeof(uint4)) != 0) {
      fault(std::string("shared memory that ") + reader +
            " reads was written while it ran, or without fence.proxy.async");
    }
  }
}

std::byte* dynamic_shared() { return own_block().at(kFirstAddress, 0); }

void* shared_variable(int line, size_t bytes) {
  std::vector<uint4>& variable = own_block().variables[line];
  if (variable.empty()) {
    variable.resize(bytes / sizeof(uint4) + 1);
    std::ranges::fill(std::as_writable_bytes(std::span(variable)), kUnwritten);
  }
  return variable.data();
}

uint32_t shared_address(const void* pointer) {
  return kFirstAddress + (static_cast<const std::byte*>(pointer) - dynamic_shared());
}

void* shared_pointer(uint32_t address, size_t bytes) {
  if (address % bytes != 0) fault("an address in shared memory is not aligned");
  return own_block().at(address, bytes);
}

void fence_proxy_async() {
  if (!is_mistaken("fence.proxy.async")) own_block().fenced = true;
}

void store_matrices(const std::array<uint32_t, 4>& pairs, void* own_row) {
  const uint64_t* const rows = exchange("stmatrix", shared_address(own_row));
  for (int matrix = 0; matrix < 4; ++matrix) {
    auto* const row = shared_pointer(rows[8 * matrix + self->lane / 4], sizeof(uint4));
    static_cast<uint32_t*>(row)[self->lane % 4] = pairs[matrix];
  }
}

}  // namespace stand_in
