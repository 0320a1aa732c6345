// The tiles that kernels visit. A strip is one row or one column of the grid of tiles.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace maskfuse::cuda {

enum class Pass : uint8_t { kForward, kBackward };

struct Tiling {
  int32_t queries;  ///< Of one tile.
  int32_t keys;     ///< Of one tile: a whole number of words.

  /// Forward discards whatever an empty row computes, so a tile may be full in spite of one.
  /// Backward sums over rows, so there an empty row makes its tiles partial.
  Pass pass;

  /// Forward's tiles may leave the grid, to start at the edges of documents and windows.
  bool at_edges = false;

  /// Tells tilings apart in a `Memo`.
  int64_t key() const {
    return (int64_t{queries} << 16 | keys) << 2 | static_cast<int>(pass) << 1 | (at_edges ? 1 : 0);
  }
};

/// Where a strip of such tiles lies.
struct Corner {
  int32_t first_query = 0;
  int32_t end_query = 0;
  int32_t first_key = 0;  ///< Of its tile 0.

  bool operator==(const Corner&) const = default;
};

enum class Visit : uint8_t { kNone, kFull, kPartial };

/// Tiles begin … end − 1 of a strip. In partial tiles, the plan says which pairs are visible.
struct TileRun {
  int32_t begin;
  int32_t end;
  bool partial;

  bool operator==(const TileRun&) const = default;
};

/// A strip's place in an array of runs.
struct StripIndex {
  uint32_t first = 0;
  uint32_t count = 0;
};

/// Sorted, disjoint runs.
struct Strip {
  const TileRun* runs;
  uint32_t count;

  MASKFUSE_PORTABLE const TileRun* begin() const { return runs; }
  MASKFUSE_PORTABLE const TileRun* end() const { return runs + count; }
  MASKFUSE_PORTABLE bool empty() const { return count == 0; }

  /// How many of tiles from … to − 1 are visited.
  MASKFUSE_PORTABLE int32_t tiles(int32_t from = 0, int32_t to = INT32_MAX) const {
    int32_t total = 0;
    for (const TileRun& run : *this) {
      const int32_t first = run.begin > from ? run.begin : from;
      const int32_t last = run.end < to ? run.end : to;
      if (first < last) total += last - first;
    }
    return total;
  }
};

/// Numbers the samples and heads that a mask tells apart.
struct Slices {
  int32_t sample_stride = 0;
  int32_t head_stride = 0;

  static Slices of(int64_t batch, int64_t heads) {
    return {batch > 1 ? static_cast<int32_t>(heads) : 0, heads > 1 ? 1 : 0};
  }

  MASKFUSE_PORTABLE int64_t index(int32_t sample, int32_t head) const {
    return int64_t{sample} * sample_stride + head * head_stride;
  }
};

/// The strips along one axis, in host or device memory.
struct Strips {
  const StripIndex* index = nullptr;
  const TileRun* runs = nullptr;
  Slices slices;
  int32_t blocks = 0;  ///< Strips in a slice.

  MASKFUSE_PORTABLE Strip at(int64_t slice, int32_t block) const {
    const StripIndex entry = index[slice * blocks + block];
    return {runs + entry.first, entry.count};
  }

  MASKFUSE_PORTABLE Strip of(int32_t sample, int32_t head, int32_t block) const {
    return at(slices.index(sample, head), block);
  }
};

}  // namespace maskfuse::cuda
