// The asynchronous instructions of sm_90a, as the PTX ISA describes them.
#pragma once

#include <array>

#include "headers/halves.h"
#include "headers/runtime.h"

namespace stand_in {

uint32_t shared_address(const void* pointer);
void* shared_pointer(uint32_t address, size_t bytes);
void fence_proxy_async();

/// stmatrix.x4: lane 8m + r gives the place of row r of matrix m.
void store_matrices(const std::array<uint32_t, 4>& pairs, void* own_row);

/// Its phase ends when all arrivals and all expected bytes have come.
class Mbarrier {
 public:
  void init(uint32_t arrivals);
  void arrive();
  void expect(int32_t bytes);

  /// Until the phase of this parity has ended.
  void wait(uint32_t parity) const;

 private:
  uint64_t expected_ : 20;
  uint64_t pending_ : 20;
  int64_t bytes_ : 21;
  uint64_t phase_ : 1;
};

using Coordinates = std::array<int32_t, 4>;

void load_box(void* shared, const CUtensorMap& map, const Coordinates& corner, Mbarrier& arrived);
void load_bytes(void* shared, const void* global, uint32_t bytes, Mbarrier& arrived);
void store_box(const void* shared, const CUtensorMap& map, const Coordinates& corner);
void add_floats(void* global, uint32_t shared, uint32_t bytes);
void commit_stores();
void wait_for_stores(int running, bool only_reads);

/// What all lanes give a wgmma alike. `left` and `right` are matrix descriptors.
struct ProductForm {
  int columns;
  bool bfloat16;
  bool left_transposed;
  bool right_transposed;
  bool adds;
  uint64_t left;
  uint64_t right;

  bool operator==(const ProductForm&) const = default;
};

struct ProductRegisters {
  float* sums;
  std::array<const uint32_t*, 4> left;  ///< Null where the left factor is in shared memory.
};

void begin_product(const ProductForm& form, const ProductRegisters& registers);
void commit_products();
void wait_for_products(int running);

}  // namespace stand_in
