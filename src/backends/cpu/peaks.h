// The machine's ceilings, which `maskfuse bench` reports attention against.
#pragma once

namespace maskfuse::cpu {

/// Measures the float32 multiply-add rate of the target in use, in GFLOP/s.
double fma_peak(int threads);

/// Measures how fast main memory can be read, in GB/s. It takes 1 GiB and about a second.
double read_bandwidth(int threads);

}  // namespace maskfuse::cpu
