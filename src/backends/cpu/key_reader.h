#pragma once

#include <vector>

#include "backends/cpu/kernels.h"
#include "plan/problem.h"

namespace maskfuse::cpu {

/// One thread's access to the rows of K or of V, wherever the key store has them.
///
/// Rows that lie far apart, as in [B, L, H, D], evict each other from the caches, and 16-bit rows
/// must be widened at each use. So where many blocks read the same rows, they read a copy, which is
/// a ring of contiguous Reals that is filled as they go.
template <class Real>
class KeyReader {
 public:
  /// `takes_reals` says that the caller would widen the rows anyway.
  KeyReader(const Problem& problem, const ConstView& array, const Kernels<Real>& kernels,
            bool takes_reals);

  /// Valid until other keys are read.
  ConstRows read(const Block& block, const Indices& keys) {
    return fits_ring(keys) ? read_copy(block, keys) : in_place(block, keys, read_list_);
  }

  /// What `read` would have to fetch, for a prefetch.
  ConstRows source(const Block& block, const Indices& keys);

 private:
  using List = std::array<int64_t, kStreamedTileKeys>;

  /// What the ring holds of kKeyGroup keys.
  struct Group {
    int64_t label = -1;
    Word keys = 0;
  };

  /// Names the group of a key, among those of all samples and heads.
  int64_t label(const Block& block, int32_t key) const {
    return (block.sample * problem_.kv_heads + block.kv_head) * problem_.keys + (key & -kKeyGroup);
  }

  int32_t slot(int32_t key) const { return key & (capacity_ - 1); }
  bool fits_ring(const Indices& keys) const {
    return capacity_ > 0 && keys.extent().end - (keys[0] & -kKeyGroup) <= capacity_;
  }

  ConstRows in_place(const Block& block, const Indices& keys, List& list) const;
  ConstRows in_ring(const Indices& keys, List& list) const;
  bool holds(const Block& block, int32_t key) const;
  void fill(const Block& block, Range keys);
  ConstRows read_copy(const Block& block, const Indices& keys);

  const Problem& problem_;
  const ConstView& array_;
  const Kernels<Real>& kernels_;
  int32_t capacity_;  // In keys: a power of two, or 0 if rows are read in place.
  Scratch<Real> ring_;
  std::vector<Group> groups_;
  List read_list_;
  List source_list_;
};

}  // namespace maskfuse::cpu
