#pragma once

#include <cstddef>
#include <memory>

#include "backends/cpu/matrix.h"

namespace maskfuse::cpu {

/// A matrix that owns its memory, which starts on a cache line and is not initialised. Each thread
/// keeps the small ones that it had last, or a short call would spend its time in the allocator.
class Scratch : public Matrix {
 public:
  Scratch(int64_t rows, int64_t columns);

 private:
  struct GiveBack {
    size_t bytes;
    void operator()(float* memory) const;
  };

  std::unique_ptr<float, GiveBack> memory_;
};

}  // namespace maskfuse::cpu
