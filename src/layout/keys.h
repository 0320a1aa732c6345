// Where a sample's keys and values lie in k and v: strided, packed or paged.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "maskfuse/view.h"

namespace maskfuse {

/// Pages hold a multiple of this many keys, so an aligned group of them is always evenly spaced.
inline constexpr int32_t kKeyGroup = 16;

/// Key j of K/V head h is `k.at(slab, h, row)`, and its value is at the same place in v.
struct KeyPlace {
  int64_t slab;
  int64_t row;
};

/// For the host or a device. On the host, every key that the plan shows is known to lie inside the
/// arrays. A table on a device has not been read, so a kernel there must check what it finds.
struct KeyStore {
  enum class Kind : uint8_t { kStrided, kPacked, kPaged };

  Kind kind = Kind::kStrided;
  ConstView table;        ///< int32 or int64. Packed: the starts, [B]. Paged: the pages, [B, N].
  int64_t slabs = 0;      ///< Axis 0 of k and v.
  int64_t slab_rows = 0;  ///< Axis 2.

  MASKFUSE_PORTABLE int64_t entry(int64_t sample, int64_t index = 0) const {
    const int64_t at = sample * table.strides[0] + index * table.strides[1];
    return table.dtype == DType::kInt32 ? static_cast<const int32_t*>(table.data)[at]
                                        : static_cast<const int64_t*>(table.data)[at];
  }

  /// Keys that follow lie in the rows that follow, up to the end of the slab.
  MASKFUSE_PORTABLE KeyPlace place(int64_t sample, int64_t key) const {
    if (kind == Kind::kStrided) return {sample, key};
    if (kind == Kind::kPacked) return {0, entry(sample) + key};
    return {entry(sample, key / slab_rows), key % slab_rows};
  }

  MASKFUSE_PORTABLE bool holds(KeyPlace place) const {
    return place.slab >= 0 && place.slab < slabs && place.row >= 0 && place.row < slab_rows;
  }
};

}  // namespace maskfuse
