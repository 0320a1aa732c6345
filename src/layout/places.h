// A token has a slot, which is its index in the arrays, and a position in its sequence. The arrays
// may in turn be a selection from larger ones, the whole.
#pragma once

#include <cstdint>
#include <span>

#include "core/portable.h"

namespace maskfuse {

/// A number for each query or key of each sample: from a table, or else the slot plus `shift`.
struct Numbering {
  const int32_t* table = nullptr;
  int64_t sample_stride = 0;  ///< 0 if one row serves all samples.
  int64_t size = 0;           ///< Of the table.
  int32_t shift = 0;

  MASKFUSE_PORTABLE int32_t operator()(int64_t sample, int64_t slot) const {
    return table == nullptr ? static_cast<int32_t>(slot) + shift
                            : table[sample * sample_stride + slot];
  }

  /// For a table in host memory.
  std::span<const int32_t> entries() const { return {table, static_cast<size_t>(size)}; }
};

/// Where the tokens of a call stand, in host or device memory.
struct PlacesView {
  Numbering query_positions;  ///< With `key_positions`, what alibi measures.
  Numbering key_positions;
  Numbering whole_queries;  ///< With `whole_keys`, the slots in the whole, which dropout hashes.
  Numbering whole_keys;
};

}  // namespace maskfuse
