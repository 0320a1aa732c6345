// Compiles the kernels for float32, float16 and bfloat16, once for each SIMD target.
#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/targets.h"

using Real = float;

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/float.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/kernels-inl.h"

#if HWY_ONCE
namespace maskfuse::cpu {

const Kernels<float>& float_kernels(int64_t target) { return table_for(target); }

}  // namespace maskfuse::cpu
#endif
