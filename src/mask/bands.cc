#include "mask/bands.h"

#include "mask/slab.h"

namespace maskfuse {

void Bands::add(Band band) {
  band.first = std::max(band.first, band.low - band.right + 1);
  band.end = std::min(band.end, band.high - band.left);
  if (band.first < band.end && band.low < band.high && band.left < band.right) all.push_back(band);
}

void Bands::add(const Slab& slab, const Span& keys) {
  add(slab, slab.first, slab.first + slab.rows, keys);
}

void Bands::add(const Slab& slab, int64_t first, int64_t end, const Span& keys) {
  const auto row = [&](int64_t index) {
    return static_cast<int32_t>(std::clamp(index, slab.first, slab.first + slab.rows));
  };
  add({row(first), row(end), keys.begin, keys.end});
}

void Bands::add_around(const Slab& slab, int64_t left, int64_t right) {
  add({static_cast<int32_t>(slab.first), static_cast<int32_t>(slab.first + slab.rows), 0, slab.keys,
       static_cast<int32_t>(slab.offset - left), static_cast<int32_t>(slab.offset + right + 1)});
}

bool Bands::intersect(const Slab& slab, size_t first, size_t second) {
  const size_t end = all.size();
  if (std::min(second - first, end - second) > kMaxLayers) return false;
  for (size_t i = first; i < second; ++i) {
    for (size_t j = second; j < end; ++j) {
      const Band a = all[i];
      const Band b = all[j];
      add({std::max(a.first, b.first), std::min(a.end, b.end), std::max(a.low, b.low),
           std::min(a.high, b.high), std::max(a.left, b.left), std::min(a.right, b.right)});
    }
  }
  all.erase(all.begin() + static_cast<ptrdiff_t>(first), all.begin() + static_cast<ptrdiff_t>(end));
  return all.size() - first <= static_cast<size_t>(kMaxLayers * slab.rows);
}

}  // namespace maskfuse
