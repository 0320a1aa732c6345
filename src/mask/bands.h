// Rows in closed form, for the masks that have one. A band stands for any number of rows.
#pragma once

#include <cstddef>
#include <vector>

#include "mask/span.h"

namespace maskfuse {

struct Slab;

/// Rows first … end − 1, of which row i sees the keys from max(low, i + left) up to, and without,
/// min(high, i + right). None of them is empty.
struct Band {
  static constexpr int32_t kFar = 1 << 30;

  int32_t first;
  int32_t end;
  int32_t low;
  int32_t high;
  int32_t left = -kFar;
  int32_t right = kFar;

  MASKFUSE_PORTABLE Span keys(int32_t row) const {
    return Span{low, high}.within(row + left, row + right);
  }

  /// The keys that some of rows from … to − 1 see, and those that all of them do.
  Span seen_by_any(int32_t from, int32_t to) const { return {keys(from).begin, keys(to - 1).end}; }
  Span seen_by_all(int32_t from, int32_t to) const { return {keys(to - 1).begin, keys(from).end}; }
};

/// A row may lie in this many bands, and sees what any of them shows.
inline constexpr int kMaxLayers = 4;

/// Bands in any order. What lies outside a slab is left out.
struct Bands {
  std::vector<Band> all;

  /// The slab's rows see these keys.
  void add(const Slab& slab, const Span& keys);

  /// Its rows from index `first` up to `end` do.
  void add(const Slab& slab, int64_t first, int64_t end, const Span& keys);

  /// Each row sees from `left` keys before its place to `right` after it.
  void add_around(const Slab& slab, int64_t left, int64_t right);

  /// Replaces the bands from `first` on by what those before `second` and the rest both show.
  /// Gives false if that would cost more than the slab's rows do.
  bool intersect(const Slab& slab, size_t first, size_t second);

 private:
  void add(Band band);
};

}  // namespace maskfuse
