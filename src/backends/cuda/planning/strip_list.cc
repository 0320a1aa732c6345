#include "backends/cuda/planning/strip_list.h"

#include <algorithm>
#include <span>
#include <utility>

#include "plan/cover.h"

namespace maskfuse::cuda {
namespace {

/// Rows first … first + count − 1 of a slice, or the one row that stands for them all.
std::span<const Row> rows_of(const Plan& plan, int64_t slice, int64_t first, int64_t count) {
  const PlanView view = plan.view();
  const MaskShape& shape = plan.shape();
  count = std::min(view.query_stride == 0 ? 1 : count, shape.queries - first);
  return plan.rows().subspan(view.index(slice / shape.heads, slice % shape.heads, first), count);
}

/// Reads a strip from left to right as stretches of one kind of visit.
class Stretches {
 public:
  explicit Stretches(Strip strip) : run_(strip.begin()), end_(strip.end()) {}

  /// The visit to `tile`, and the tile at which that kind ends.
  std::pair<Visit, int32_t> at(int32_t tile) {
    while (run_ != end_ && run_->end <= tile) ++run_;
    if (run_ == end_) return {Visit::kNone, INT32_MAX};
    if (tile < run_->begin) return {Visit::kNone, run_->begin};
    return {run_->partial ? Visit::kPartial : Visit::kFull, run_->end};
  }

 private:
  const TileRun* run_;
  const TileRun* end_;
};

/// Calls change(tile, the visit above) wherever a strip differs from the one above.
template <class Change>
void cross(Strip above, Strip strip, int32_t tiles, const Change& change) {
  Stretches before(above);
  Stretches after(strip);
  for (int32_t tile = 0; tile < tiles;) {
    const auto [old_visit, old_end] = before.at(tile);
    const auto [new_visit, new_end] = after.at(tile);
    const int32_t end = std::min({old_end, new_end, tiles});
    for (; old_visit != new_visit && tile < end; ++tile) change(tile, old_visit);
    tile = end;
  }
}

/// Calls spans(slice, show) for each slice, which calls show(span) for the keys that it sees.
template <class Spans>
std::vector<Word> bits_of(const MaskShape& shape, const Tiling& tiling, const Word* pool,
                          const Spans& spans) {
  const int64_t words = round_up<int64_t>(shape.keys, tiling.keys) / kWordBits;
  std::vector<Word> bits(shape.batch * shape.heads * words);
  for (int64_t slice = 0; slice < shape.batch * shape.heads && shape.queries > 0; ++slice) {
    spans(slice, [&](const Span& span) {
      for (int32_t w = span.first_word(); w < span.end_word(); ++w) {
        bits[slice * words + w] |= span.word(pool, w);
      }
    });
  }
  return bits;
}

}  // namespace

StripList::StripList(const MaskShape& shape, int64_t blocks)
    : slices(Slices::of(shape.batch, shape.heads)), blocks(static_cast<int32_t>(blocks)) {
  index.reserve(shape.batch * shape.heads * blocks);
  runs.reserve(2 * index.capacity());
}

int64_t StripList::tiles() const {
  int64_t total = 0;
  for (const StripIndex& strip : index)
    total += Strip{runs.data() + strip.first, strip.count}.tiles();
  return total;
}

bool StripList::begin_strip(bool repeats) {
  index.push_back(repeats ? index.back() : StripIndex{static_cast<uint32_t>(runs.size()), 0});
  return !repeats;
}

void StripList::add(const TileRun& visited, std::span<const TileRun> full) {
  for (const TileRun& run : full) {
    if (run.begin >= run.end || run.begin >= visited.end) continue;
    extend({visited.begin, run.begin, true});
    extend(run);
  }
  extend(visited);
}

void StripList::extend(TileRun run) {
  uint32_t& count = index.back().count;
  if (count > 0) run.begin = std::max(run.begin, runs.back().end);
  if (run.begin >= run.end) return;
  if (count > 0 && runs.back().end == run.begin && runs.back().partial == run.partial) {
    runs.back().end = run.end;
  } else {
    runs.push_back(run);
    ++count;
  }
}

StripList strips_by_query(const Plan& plan, const Tiling& tiling) {
  const MaskShape& shape = plan.shape();
  StripList list(shape, ceil_div<int64_t>(shape.queries, tiling.queries));
  Cover cover;
  for (int64_t slice = 0; slice < shape.batch * shape.heads; ++slice) {
    for (int64_t block = 0; block < list.blocks; ++block) {
      if (!list.begin_strip(block > 0 && plan.view().query_stride == 0)) continue;
      const auto rows = rows_of(plan, slice, block * tiling.queries, tiling.queries);
      const bool may_be_full = tiling.pass == Pass::kForward ||
                               std::ranges::none_of(rows, [](Row row) { return row.count == 0; });
      for (const Run& run : cover.of(plan.view(), rows)) {
        const TileRun full = filled_tiles(run.begin, run.end, tiling.keys);
        list.add(touched_tiles(run.begin, run.end, tiling.keys),
                 {&full, run.full && may_be_full ? 1U : 0U});
      }
    }
  }
  return list;
}

StripList strips_by_key(const MaskShape& shape, const Tiling& tiling, const StripList& by_query) {
  StripList list(shape, ceil_div<int64_t>(shape.keys, tiling.keys));
  const int64_t slices = shape.batch * shape.heads;
  list.index.resize(slices * list.blocks);

  // Runs are found in the order in which they end, and then dealt to their strips.
  std::vector<std::pair<size_t, TileRun>> ended;
  ended.reserve(list.runs.capacity());
  std::vector<int32_t> begun(list.blocks);
  for (int64_t slice = 0; slice < slices; ++slice) {
    Strip above{};
    for (int32_t block = 0; block <= by_query.blocks; ++block) {
      const Strip strip = block < by_query.blocks ? by_query.view().at(slice, block) : Strip{};
      cross(above, strip, list.blocks, [&](int32_t tile, Visit before) {
        const int32_t begin = std::exchange(begun[tile], block);
        if (before == Visit::kNone) return;
        ended.emplace_back(slice * list.blocks + tile,
                           TileRun{begin, block, before == Visit::kPartial});
        ++list.index[ended.back().first].count;
      });
      above = strip;
    }
  }
  uint32_t first = 0;
  for (StripIndex& strip : list.index) first += std::exchange(strip, {first, 0}).count;
  list.runs.resize(first);
  for (const auto& [number, run] : ended) {
    StripIndex& strip = list.index[number];
    list.runs[strip.first + strip.count++] = run;
  }
  return list;
}

std::vector<Word> seen_keys(const Plan& plan, const Tiling& tiling) {
  Cover cover;
  return bits_of(plan.shape(), tiling, plan.pool().data(), [&](int64_t slice, const auto& show) {
    std::ranges::for_each(cover.spans(plan.view(), rows_of(plan, slice, 0, plan.shape().queries)),
                          show);
  });
}

std::vector<Word> seen_keys(const Outline& outline, const Tiling& tiling) {
  const OutlineView view = outline.view();
  return bits_of(outline.shape(), tiling, nullptr, [&](int64_t sample, const auto& show) {
    for (int layer = 0; layer < view.layers; ++layer) {
      Span shown;  // Many bands may show the same keys, as each document does with sinks.
      for (const Band& band : view.layer(sample, layer)) {
        const Span keys = band.seen_by_any(band.first, band.end);
        if (keys != std::exchange(shown, keys)) show(keys);
      }
    }
  });
}

}  // namespace maskfuse::cuda
