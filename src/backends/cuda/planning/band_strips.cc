// Lays tiles over an outline, at a cost that follows its bands and strips.
#include <algorithm>
#include <array>

#include "backends/cuda/planning/strip_list.h"

namespace maskfuse::cuda {
namespace {

/// The next `size` rows go into one block, unless a band begins among them: then the last such
/// band opens the next block. So short documents share one, and long ones begin their own.
void cut_at_edges(std::span<const Band> bands, int32_t rows, int32_t size,
                  std::vector<Corner>& corners) {
  auto band = bands.begin();
  for (int32_t first = 0; first < rows; first = corners.back().end_query) {
    const int32_t reach = std::min(first + size, rows);
    int32_t end = reach;
    for (; band != bands.end() && band->first <= reach; ++band) {
      if (band->first > first && reach < rows) end = band->first;
    }
    corners.push_back({first, end});
  }
}

/// The same number for each sample, of which the last may have no rows.
std::vector<Corner> corners_at_edges(const Outline& outline, int32_t size) {
  std::vector<std::vector<Corner>> samples(outline.shape().batch);
  size_t most = 0;
  for (int64_t sample = 0; sample < std::ssize(samples); ++sample) {
    cut_at_edges(outline.view().layer(sample, 0), static_cast<int32_t>(outline.shape().queries),
                 size, samples[sample]);
    most = std::max(most, samples[sample].size());
  }
  std::vector<Corner> corners(samples.size() * most);
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    std::ranges::copy(samples[sample], &corners[sample * most]);
  }
  return corners;
}

/// Goes down one sample, a block of rows after another.
class BandTiler {
 public:
  explicit BandTiler(const Tiling& tiling) : tiling_(tiling) {}

  void start(const OutlineView& outline, int64_t sample) {
    count_ = outline.layers;
    for (int index = 0; index < count_; ++index) layers_[index] = outline.layer(sample, index);
  }

  /// Fills the strip of rows first … end − 1. Gives the key at which its tiles start.
  int32_t fill(int32_t first, int32_t end, StripList& list) {
    // The rows that must all see a tile for it to be full.
    Span counted = tiling_.pass == Pass::kForward ? Span{end, first} : Span{first, end};
    int32_t origin = tiling_.at_edges ? INT32_MAX : 0;
    for_each_band(first, end, [&](const Band& band, int32_t from, int32_t to) {
      counted = {std::min(counted.begin, from), std::max(counted.end, to)};
      origin = std::min(origin, band.keys(from).begin);
    });
    visited_.clear();
    full_.clear();
    for_each_band(first, end, [&](const Band& band, int32_t from, int32_t to) {
      const Span any = band.seen_by_any(from, to);
      visited_.push_back(touched_tiles(any.begin - origin, any.end - origin, tiling_.keys));
      if (Span{from, to} != counted) return;
      const Span all = band.seen_by_all(from, to);
      full_.push_back(filled_tiles(all.begin - origin, all.end - origin, tiling_.keys));
    });
    for (auto* runs : {&visited_, &full_}) {
      if (runs->size() > 1) std::ranges::sort(*runs, {}, &TileRun::begin);
    }
    for (const TileRun& run : visited_) list.add(run, full_);
    return visited_.empty() ? 0 : origin;
  }

 private:
  template <class Body>
  void for_each_band(int32_t first, int32_t end, const Body& body) {
    for (std::span<const Band>& layer : std::span(layers_).first(count_)) {
      while (!layer.empty() && layer.front().end <= first) layer = layer.subspan(1);
      for (const Band& band : layer) {
        if (band.first >= end) break;
        body(band, std::max(band.first, first), std::min(band.end, end));
      }
    }
  }

  Tiling tiling_;
  std::array<std::span<const Band>, kMaxLayers> layers_;
  int count_ = 0;
  std::vector<TileRun> visited_;
  std::vector<TileRun> full_;
};

}  // namespace

StripList strips_by_query(const Outline& outline, const Tiling& tiling) {
  const MaskShape& shape = outline.shape();
  const OutlineView view = outline.view();
  std::vector<Corner> corners;
  if (tiling.at_edges) corners = corners_at_edges(outline, tiling.queries);
  StripList list(shape, corners.empty() ? ceil_div<int64_t>(shape.queries, tiling.queries)
                                        : std::ssize(corners) / shape.batch);
  BandTiler tiler(tiling);
  int32_t first_key = 0;
  for (int64_t sample = 0; sample < shape.batch; ++sample) {
    tiler.start(view, sample);
    for (int32_t block = 0; block < list.blocks; ++block) {
      Corner on_grid = {block * tiling.queries, (block + 1) * tiling.queries};
      Corner& corner = corners.empty() ? on_grid : corners[list.index.size()];
      // Where all queries see the same keys, a sample's first strip serves for all.
      if (list.begin_strip(block > 0 && view.rows == 1)) {
        first_key = tiler.fill(corner.first_query, std::min(corner.end_query, view.rows), list);
      }
      corner.first_key = first_key;
    }
  }
  list.corners = std::move(corners);
  return list;
}

}  // namespace maskfuse::cuda
