#pragma once

#include <cstddef>
#include <memory>

#include "backends/cpu/matrix.h"

namespace maskfuse::cpu {

/// Memory that starts on a cache line and is not initialised. Each thread keeps the small pieces
/// that it had last, or a short call would spend its time in the allocator.
class ScratchMemory {
 public:
  explicit ScratchMemory(size_t bytes);

  /// Never null.
  void* get() const;

 private:
  struct GiveBack {
    size_t bytes;
    void operator()(void* memory) const;
  };

  std::unique_ptr<void, GiveBack> memory_;
};

/// A matrix that owns its memory.
template <class Real>
class Scratch : public Matrix<Real> {
 public:
  Scratch() : Scratch(0, 0) {}
  Scratch(int64_t rows, int64_t columns) : memory_(rows * padded(columns) * sizeof(Real)) {
    this->data = static_cast<Real*>(memory_.get());
    this->stride = padded(columns);
  }

 private:
  ScratchMemory memory_;
};

}  // namespace maskfuse::cpu
