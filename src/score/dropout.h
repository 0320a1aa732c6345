#pragma once

#include <cstdint>

#include "core/portable.h"

namespace maskfuse {

/// Counter-based dropout: a weight's fate is a hash of the seed and its indices, so every back end,
/// thread count and pass drops the same weights without storing them.
struct Dropout {
  uint64_t seed = 0;
  uint32_t threshold = 0;  ///< A 31-bit hash below this drops its weight.
  double gain = 1.0;       ///< What the kept weights are multiplied by.

  static Dropout with_chance(double chance, uint64_t seed) {
    return {seed, static_cast<uint32_t>(chance * 0x1p31),
            chance < 1.0 ? 1.0 / (1.0 - chance) : 0.0};
  }

  MASKFUSE_PORTABLE bool active() const { return threshold != 0; }

  /// Computed once for a row, and passed to `keeps` for each key.
  MASKFUSE_PORTABLE uint32_t row_stream(int64_t sample, int64_t head, int64_t query) const {
    return static_cast<uint32_t>(absorb(absorb(absorb(absorb(0, seed), sample), head), query));
  }

  /// In 32-bit arithmetic, so that a loop over it vectorises. The mixer is MurmurHash3's finaliser.
  MASKFUSE_PORTABLE bool keeps(uint32_t stream, uint32_t key) const {
    uint32_t hash = stream + key * 0x9E3779B9U;
    hash = (hash ^ (hash >> 16)) * 0x85EBCA6BU;
    hash = (hash ^ (hash >> 13)) * 0xC2B2AE35U;
    return (hash >> 1) >= threshold;
  }

 private:
  /// One step of SplitMix64.
  MASKFUSE_PORTABLE static uint64_t absorb(uint64_t state, uint64_t value) {
    state += (value + 1) * 0x9E3779B97F4A7C15ULL;
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL;
    state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL;
    return state ^ (state >> 31);
  }
};

}  // namespace maskfuse
