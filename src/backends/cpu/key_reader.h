#pragma once

#include <vector>

#include "backends/cpu/block.h"
#include "backends/cpu/kernels.h"

namespace maskfuse::cpu {

/// One thread's access to the rows of K or of V.
///
/// Rows that lie far apart, as in [B, L, H, D], evict each other from the caches, and 16-bit rows
/// must be widened at each use. So where many blocks read the same rows, they read a copy, which is
/// a ring of contiguous floats that is filled as they go.
class KeyReader {
 public:
  /// `takes_floats` says that the caller would widen the rows anyway.
  KeyReader(const Problem& problem, const ConstView& array, const Kernels& kernels,
            bool takes_floats);

  /// Valid until other keys are read.
  ConstRows read(const Block& block, Range keys) {
    return held_.empty() ? in_place(block, keys) : read_copy(block, keys);
  }

  /// What `read` would have to fetch.
  ConstRows source(const Block& block, Range keys) const {
    return !held_.empty() && holds(block, keys) ? in_ring(keys) : in_place(block, keys);
  }

 private:
  /// Names a group of keys by its first, counted through all samples and heads.
  int64_t label(const Block& block, int32_t first_key) const {
    return (block.sample * array_.shape[1] + block.kv_head) * array_.shape[2] + first_key;
  }

  ConstRows in_place(const Block& block, Range keys) const {
    return rows_of(array_, block.sample, block.kv_head, keys.begin, keys.size());
  }

  int32_t slot(int32_t key) const { return key & (capacity_ - 1); }
  bool wraps(Range keys) const { return slot(keys.begin) + keys.size() > capacity_; }
  bool holds(const Block& block, Range keys) const;
  ConstRows in_ring(Range keys) const;
  ConstRows read_copy(const Block& block, Range keys);

  const ConstView& array_;
  const Kernels& kernels_;
  int32_t capacity_;  // In keys: a power of two, or 0 if rows are read in place.
  Scratch ring_;
  std::vector<int64_t> held_;  // The label of each group of keys in the ring.
};

}  // namespace maskfuse::cpu
