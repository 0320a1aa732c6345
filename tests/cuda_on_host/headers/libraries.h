// What the kernels take from CuTe, CUTLASS and libcu++: thin wrappers of single instructions.
#pragma once

#include <tuple>

#include "headers/hopper.h"

namespace cuda {

enum { thread_scope_device, memory_order_acquire, memory_order_release };

template <class T, int kScope>
struct atomic_ref {
  T& counter;

  explicit atomic_ref(T& target) : counter(target) {}
  T load(int /*order*/) const { return stand_in::poll(counter); }
  T fetch_add(T term, int /*order*/) const { return stand_in::replace(counter, counter + term); }
};

}  // namespace cuda

namespace cutlass {

using half_t = __half;
using bfloat16_t = __nv_bfloat16;

namespace arch {

template <int kRegisters>
void warpgroup_reg_alloc() {}
template <int kRegisters>
void warpgroup_reg_dealloc() {}

struct NamedBarrier {
  static constexpr int kReserved = 8;

  static void sync(int threads, int id) { stand_in::barrier(kReserved + id, threads, true); }
  static void arrive(int threads, int id) { stand_in::barrier(kReserved + id, threads, false); }
};

struct ClusterTransactionBarrier : stand_in::Mbarrier {
  static Mbarrier& at(uint64_t* address) { return *reinterpret_cast<Mbarrier*>(address); }
  static void expect_transaction(uint64_t* address, int32_t bytes) { at(address).expect(bytes); }
  void arrive_and_expect_tx(int32_t bytes) { expect(bytes), arrive(); }
};

}  // namespace arch
}  // namespace cutlass

namespace cute {

using uint128_t = uint4;
using cutlass::arch::ClusterTransactionBarrier;

template <int kValue>
using Int = std::integral_constant<int, kValue>;
using _64 = Int<64>;
template <class... Sizes>
using Shape = std::tuple<Sizes...>;

inline constexpr auto cast_smem_ptr_to_uint = stand_in::shared_address;
inline constexpr auto prefetch_tma_descriptor = kDoesNothing;
inline constexpr auto tma_store_fence = stand_in::fence_proxy_async;
inline constexpr auto tma_store_arrive = stand_in::commit_stores;
inline constexpr auto warpgroup_commit_batch = stand_in::commit_products;

inline void warpgroup_arrive() { stand_in::exchange("wgmma.fence", 0); }

template <int kRunning>
void tma_store_wait() {
  stand_in::wait_for_stores(kRunning, true);
}
template <int kRunning>
void warpgroup_wait() {
  stand_in::wait_for_products(kRunning);
}

namespace TMA {
enum class CacheHintSm90 : uint64_t { EVICT_NORMAL, EVICT_FIRST };
}

struct SM90_TMA_LOAD_4D {
  struct PREFETCH {
    static constexpr auto copy = kDoesNothing;
  };

  static void copy(const CUtensorMap* map, uint64_t* arrived, uint64_t /*hint*/, void* shared,
                   auto... corner) {
    stand_in::load_box(shared, *map, {corner...}, ClusterTransactionBarrier::at(arrived));
  }
};

struct SM90_TMA_STORE_4D {
  static void copy(const CUtensorMap* map, const void* shared, auto... corner) {
    stand_in::store_box(shared, *map, {corner...});
  }
};

struct SM90_BULK_COPY_G2S {
  static void copy(const void* global, uint64_t* arrived, void* shared, uint32_t bytes) {
    stand_in::load_bytes(shared, global, bytes, ClusterTransactionBarrier::at(arrived));
  }
};

struct SM90_U32x4_STSM_N {
  static void copy(uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint128_t& row) {
    stand_in::store_matrices({a, b, c, d}, &row);
  }
};

union GmmaDescriptor {
  uint64_t desc_ = 0;
  uint32_t reg32_[2];
  struct {
    uint64_t : 16, leading_byte_offset_ : 14, : 2, stride_byte_offset_ : 14, : 16, layout_type_ : 2;
  } bitfield;
};

namespace SM90::GMMA {

enum class Major { K, MN };
enum class ScaleOut { Zero, One };
enum class LayoutType { B128 = 1, B64 = 2, B32 = 3 };

/// The sums must be the elements of one array, and a ScaleOut follows them.
template <class T, class Sizes, Major kLeft, Major kRight>
struct Wgmma {
  static constexpr int kColumns = std::tuple_element_t<1, Sizes>::value;

  static stand_in::ProductForm form(uint64_t left, uint64_t right, ScaleOut scale) {
    return {kColumns,
            std::is_same_v<T, __nv_bfloat16>,
            kLeft == Major::MN,
            kRight == Major::MN,
            scale == ScaleOut::One,
            left,
            right};
  }

  [[gnu::always_inline]] static void fma(uint64_t left, uint64_t right, float& sums,
                                         const auto&... rest)
    requires(sizeof...(rest) == kColumns / 2)
  {
    stand_in::begin_product(form(left, right, (static_cast<void>(0), ..., rest)), {&sums});
  }

  [[gnu::always_inline]] static void fma(const uint32_t& a, const uint32_t& b, const uint32_t& c,
                                         const uint32_t& d, const uint64_t& right, float& sums,
                                         const auto&... rest)
    requires(sizeof...(rest) == kColumns / 2)
  {
    stand_in::begin_product(form(0, right, (static_cast<void>(0), ..., rest)),
                            {&sums, {&a, &b, &c, &d}});
  }
};

template <class T, class, class, class Sizes, Major kLeft, Major kRight>
Wgmma<T, Sizes, kLeft, kRight> ss_op_selector();
template <class T, class, class, class Sizes, Major kLeft, Major kRight>
Wgmma<T, Sizes, kLeft, kRight> rs_op_selector();

}  // namespace SM90::GMMA
}  // namespace cute
