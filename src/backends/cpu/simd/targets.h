// The SIMD targets that the kernels are compiled for. Include it before any Highway header.
#pragma once

// The kernels keep arrays of vectors, which targets with a run-time vector length cannot, and gain
// nothing from the other x86 levels.
#ifdef __aarch64__
// Every aarch64 has NEON. What only some have is an engine, which is chosen at run time.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#define HWY_COMPILE_ONLY_STATIC
#else
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_EMU128 | HWY_SCALAR))
#endif
