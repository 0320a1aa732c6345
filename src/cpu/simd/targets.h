// The SIMD targets that the kernels are compiled for. Include it before any Highway header.
#pragma once

// The kernels keep arrays of vectors, which targets with a run-time vector length cannot, and gain
// nothing from the other x86 levels.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
