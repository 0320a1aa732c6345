#include "backends/cuda/planning/strip_list.h"

#include <algorithm>
#include <span>

#include "plan/cover.h"

namespace maskfuse::cuda {
namespace {

int32_t blocks_of(int64_t length, int32_t size) {
  return static_cast<int32_t>(ceil_div<int64_t>(length, size));
}

/// Rows first … first + count − 1 of a slice, or the one row that stands for them all.
std::span<const Row> rows_of(const Plan& plan, int64_t slice, int64_t first, int64_t count) {
  const PlanView view = plan.view();
  const MaskShape& shape = plan.shape();
  count = std::min(view.query_stride == 0 ? 1 : count, shape.queries - first);
  return plan.rows().subspan(view.index(slice / shape.heads, slice % shape.heads, first), count);
}

/// Adds the part of `run` that lies past the strip's last run.
void extend(std::vector<TileRun>& strip, TileRun run) {
  if (!strip.empty()) run.begin = std::max(run.begin, strip.back().end);
  if (run.begin >= run.end) return;
  if (!strip.empty() && strip.back().end == run.begin && strip.back().partial == run.partial) {
    strip.back().end = run.end;
  } else {
    strip.push_back(run);
  }
}

void append(StripList& list, std::span<const TileRun> strip) {
  list.index.push_back(
      {static_cast<uint32_t>(list.runs.size()), static_cast<uint32_t>(strip.size())});
  list.runs.insert(list.runs.end(), strip.begin(), strip.end());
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

/// Ends and begins the columns' runs wherever the strip of `block` differs from the one above it.
void cross(Strip above, Strip strip, int32_t block, std::vector<std::vector<TileRun>>& columns) {
  Stretches before(above);
  Stretches after(strip);
  const auto count = static_cast<int32_t>(columns.size());
  for (int32_t tile = 0; tile < count;) {
    const auto [old_visit, old_end] = before.at(tile);
    const auto [new_visit, new_end] = after.at(tile);
    const int32_t end = std::min({old_end, new_end, count});
    for (; old_visit != new_visit && tile < end; ++tile) {
      if (old_visit != Visit::kNone) columns[tile].back().end = block;
      if (new_visit != Visit::kNone) {
        columns[tile].push_back({block, block, new_visit == Visit::kPartial});
      }
    }
    tile = end;
  }
}

}  // namespace

StripList strips_by_query(const Plan& plan, const Tiling& tiling) {
  const MaskShape& shape = plan.shape();
  StripList list{.slices = Slices::of(shape.batch, shape.heads),
                 .blocks = blocks_of(shape.queries, tiling.queries)};
  Cover cover;
  std::vector<TileRun> strip;
  for (int64_t slice = 0; slice < shape.batch * shape.heads; ++slice) {
    for (int64_t block = 0; block < list.blocks; ++block) {
      if (block > 0 && plan.view().query_stride == 0) {
        list.index.push_back(list.index.back());
        continue;
      }
      const auto rows = rows_of(plan, slice, block * tiling.queries, tiling.queries);
      const bool may_be_full = tiling.pass == Pass::kForward ||
                               std::ranges::none_of(rows, [](Row row) { return row.count == 0; });
      strip.clear();
      for (const Run& run : cover.of(plan.view(), rows)) {
        if (run.full && may_be_full) {
          const int32_t first_whole = ceil_div(run.begin, tiling.keys);
          extend(strip, {run.begin / tiling.keys, first_whole, true});
          extend(strip, {first_whole, run.end / tiling.keys, false});
        }
        extend(strip, {run.begin / tiling.keys, ceil_div(run.end, tiling.keys), true});
      }
      append(list, strip);
    }
  }
  return list;
}

StripList strips_by_key(const Plan& plan, const Tiling& tiling, const StripList& by_query) {
  const MaskShape& shape = plan.shape();
  StripList list{.slices = by_query.slices, .blocks = blocks_of(shape.keys, tiling.keys)};
  std::vector<std::vector<TileRun>> columns(list.blocks);
  for (int32_t sample = 0; sample < shape.batch; ++sample) {
    for (int32_t head = 0; head < shape.heads; ++head) {
      Strip above{};
      for (int32_t block = 0; block < by_query.blocks; ++block) {
        const Strip strip = by_query.view().of(sample, head, block);
        cross(above, strip, block, columns);
        above = strip;
      }
      cross(above, {}, by_query.blocks, columns);
      for (std::vector<TileRun>& column : columns) {
        append(list, column);
        column.clear();
      }
    }
  }
  return list;
}

std::vector<Word> seen_keys(const Plan& plan, const Tiling& tiling) {
  const MaskShape& shape = plan.shape();
  const int64_t words = round_up<int64_t>(shape.keys, tiling.keys) / kWordBits;
  std::vector<Word> seen(shape.batch * shape.heads * words);
  if (shape.queries == 0) return seen;
  Cover cover;
  for (int64_t slice = 0; slice < shape.batch * shape.heads; ++slice) {
    for (const Span& span : cover.spans(plan.view(), rows_of(plan, slice, 0, shape.queries))) {
      for (int32_t w = span.first_word(); w < span.end_word(); ++w) {
        seen[slice * words + w] |= span.word(plan.pool().data(), w);
      }
    }
  }
  return seen;
}

}  // namespace maskfuse::cuda
