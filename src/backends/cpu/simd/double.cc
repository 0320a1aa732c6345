// Compiles the kernels for float64, once for each SIMD target.
#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/targets.h"

using Real = double;

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/double.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/kernels-inl.h"

#if HWY_ONCE
namespace maskfuse::cpu {

const Kernels<double>& double_kernels(int64_t target) { return table_for(target); }

}  // namespace maskfuse::cpu
#endif
