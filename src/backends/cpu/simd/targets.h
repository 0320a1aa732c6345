// The SIMD targets that the kernels are compiled for. Include it before any Highway header.
#pragma once

// The kernels keep arrays of vectors, which targets with a run-time vector length cannot, and gain
// nothing from the other x86 levels.
#ifdef __aarch64__
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
// Every aarch64 has NEON, and what only some have is an engine, which is chosen at run time. This
// turns off Highway's own dispatch, under which GCC cannot construct a std::array of vectors.
#define TOOLCHAIN_MISS_SYS_AUXV_H
#else
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_EMU128 | HWY_SCALAR))
#endif
