// Process-wide settings of the CPU back end.
#pragma once

#include <string>
#include <vector>

namespace maskfuse {

/// Results have the same bits on any number of threads.
void set_num_threads(int threads);

/// By default OpenMP's count: OMP_NUM_THREADS, else the CPUs that the process may use, or its
/// cgroup's CPU quota if that is less.
int get_num_threads();

/// Long calls run `check` on the calling thread about every 50 ms. It cancels a call by throwing.
void set_interrupt_check(void (*check)());

/// The SIMD targets that this build has and this machine runs. The default is first.
std::vector<std::string> simd_targets();

/// The target in use: the default, unless `set_simd_target` or MASKFUSE_SIMD_TARGET chose another.
std::string simd_target();
void set_simd_target(const std::string& name);

}  // namespace maskfuse
