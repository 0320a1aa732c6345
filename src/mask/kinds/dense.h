#pragma once

#include <string>

#include "mask/scan.h"

namespace maskfuse {

/// The rows of a 4-D array. Axes of size 1 broadcast.
struct ScannedArray {
  Extents shape;
  Table table;

  int64_t row_index(const Slab& slab, int64_t row) const {
    const auto index = [&](int axis, int64_t value) { return shape[axis] == 1 ? 0 : value; };
    return (index(0, slab.sample) * shape[1] + index(1, slab.head)) * shape[2] + index(2, row);
  }

  /// The batch and head traits of an array that the user gave with the shape `given`.
  Traits traits(const Extents& given) const {
    Traits result;
    result.batch = given[0];
    result.heads = given[1];
    result.by_sample = shape[0] != 1;
    result.by_head = shape[1] != 1;
    return result;
  }

  void write(Writer& out) const;
  static ScannedArray read(Reader& in);
};

/// The array with size 1 on those of its first `axes` axes that are expanded, to scan them once.
ConstView without_repeats(ConstView array, int axes = kMaxRank);

/// The traits of an array [B, H, Q, K] that was given with one shape and scanned with another.
Traits dense_traits(const Extents& given, const Extents& scanned);

/// The mask of an array [B, H, Q, K] = `shape`, whose expanded axes may have been scanned as one.
Mask dense_mask(const Extents& shape, ScannedArray array, std::string text);

}  // namespace maskfuse
