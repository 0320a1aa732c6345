// Engines for bfloat16 that need instructions beyond their SIMD target's.
#pragma once

#include <string>
#include <vector>

#include "backends/cpu/engines/engine.h"

namespace maskfuse::cpu {

struct Extension {
  std::string name;
  int64_t target;  ///< Highway's, whose kernels do all but the products.
  Engine<float> engine;
  bool is_default = false;  ///< Only if it has been timed on processors like this one.

  /// Asks the system for leave to use the instructions, and says whether it has been given.
  bool (*permit)() = [] { return true; };
};

/// Those that this processor has, best first.
std::vector<Extension> x86_extensions();
std::vector<Extension> arm_extensions();

/// For tests, which bring models of instructions that their processor lacks. Call it before `main`.
void add_extension(const Extension& extension);

}  // namespace maskfuse::cpu
