// The instructions that the kernels write as inline PTX. Approximations are exact here.
#pragma once

#include <limits>

#include "headers/hopper.h"

namespace ptx {

inline void ex2_approx_ftz_f32(float& result, float x) {
  result = x < std::numeric_limits<float>::min_exponent - 1 ? 0.0F : exp2f(x);
}

inline void tanh_approx_f32(float& result, float x) { result = tanhf(x); }

inline void ld_shared_v4_b32(uint32_t& x, uint32_t& y, uint32_t& z, uint32_t& w, uint32_t address) {
  const uint4 four = *static_cast<uint4*>(stand_in::shared_pointer(address, sizeof(uint4)));
  x = four.x, y = four.y, z = four.z, w = four.w;
}

inline void fence_proxy_async_global() {}
inline void cp_async_bulk_wait_group(int running) { stand_in::wait_for_stores(running, false); }
inline constexpr auto cp_reduce_async_bulk_global_shared_cta_bulk_group_add_f32 =
    stand_in::add_floats;

}  // namespace ptx
