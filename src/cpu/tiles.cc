#include "cpu/tiles.h"

#include <array>
#include <bit>

namespace maskfuse::cpu {
namespace {

// Along the edge of a mask, the busy lanes are looked at anew after this many keys.
constexpr int32_t kStepKeys = 16;

// A head with up to this many lists keeps them all.
constexpr int64_t kKeptLists = 128;

using BitSquare = std::array<Word, kWordBits>;

/// Transposes the corner of `side` rows and bits, a power of two, by swapping the off-diagonal
/// quarters of ever smaller squares.
template <int kHalf = kWordBits / 2>
void transpose(BitSquare& bits, int side) {
  constexpr Word kLow = ~Word{0} / ((Word{1} << kHalf) + 1);
  for (int corner = 0; corner + kHalf < side; corner += 2 * kHalf) {
    for (int row = corner; row < corner + kHalf; ++row) {
      const Word difference = ((bits[row] >> kHalf) ^ bits[row + kHalf]) & kLow;
      bits[row] ^= difference << kHalf;
      bits[row + kHalf] ^= difference;
    }
  }
  if constexpr (kHalf > 1) transpose<kHalf / 2>(bits, side);
}

}  // namespace

void TileList::clear() {
  tiles_.clear();
  columns_.clear();
  lanes_ = 0;
}

void TileList::append(Range keys, Word lanes, const Word* columns, int width) {
  lanes_ |= lanes;
  if (tiles_.empty() || tiles_.back().end != keys.begin ||
      keys.end - tiles_.back().begin > kTileKeys ||
      lane_range(tiles_.back().lanes, width) != lane_range(lanes, width)) {
    tiles_.push_back({{keys.begin, keys.begin}, lanes, -1});
  }
  Tile& tile = tiles_.back();
  if (tile.first_column < 0 && (columns != nullptr || lanes != tile.lanes)) {
    tile.first_column = std::ssize(columns_);
    columns_.insert(columns_.end(), tile.size(), tile.lanes);
  }
  if (columns != nullptr) {
    columns_.insert(columns_.end(), columns, columns + keys.size());
  } else if (tile.first_column >= 0) {
    columns_.insert(columns_.end(), keys.size(), lanes);
  }
  tile.end = keys.end;
  tile.lanes |= lanes;
}

void Visit::prefetch(Prefetcher& prefetcher, std::initializer_list<const ConstView*> by_query,
                     std::initializer_list<const ConstView*> by_key) const {
  if (tiles->lanes() == 0) return;
  const Tile& first = tiles->tiles().front();
  for (const ConstView* array : by_key)
    prefetcher.push(rows_of(*array, block.sample, block.kv_head, first.begin, first.size()));
  Block seeing = block;
  seeing.queries = std::min(block.queries, static_cast<int>(std::bit_width(tiles->lanes())));
  for (const ConstView* array : by_query) prefetcher.push(seeing.first_rows(*array));
}

Tiler::Tiler(const Problem& problem, int width, int64_t segments)
    : plan_(problem.plan->view()), width_(width), segments_(segments) {
  const int64_t lists = ceil_div<int64_t>(problem.queries, kBlockLanes) * segments;
  entries_.resize(lists > 1 && lists <= kKeptLists ? lists : 2);
}

Visit Tiler::visit(const Block& block, Range keys, int64_t segment) {
  const int64_t first_row = plan_.index(block.sample, block.first_head, block.first_query);
  const auto matches = [&](const Entry& entry) {
    return entry.first_row == first_row && entry.heads == block.heads &&
           entry.queries == block.queries && entry.keys == keys;
  };
  if (matches(entries_[last_])) return {block, &entries_[last_].list};
  const size_t own = (block.first_query / kBlockLanes * segments_ + segment) % entries_.size();
  last_ = own == last_ ? (own + 1) % entries_.size() : own;
  Entry& entry = entries_[last_];
  if (!matches(entry)) {
    entry.first_row = first_row;
    entry.heads = block.heads;
    entry.queries = block.queries;
    entry.keys = keys;
    derive(block, keys, entry.list);
  }
  return {block, &entry.list};
}

void Tiler::derive(const Block& block, Range keys, TileList& list) {
  std::array<Row, kBlockLanes> storage;
  Word live = 0;
  block.for_each_lane([&](int lane, int64_t head, int64_t query) {
    storage[lane] = plan_.row(block.sample, head, query);
    live |= Word{storage[lane].count > 0} << lane;
  });
  const auto rows = std::span(storage).first(block.lanes());

  list.clear();
  int32_t at = keys.begin;
  for (const Run& run : cover_.of(plan_, rows)) {
    at = std::max(at, run.begin);
    const int32_t end = std::min(run.end, keys.end);
    while (at < end) {
      const int32_t step_end = std::min(round_up(at + 1, kStepKeys), keys.end);
      // A full run that ends inside a step leaves that step whole to the partial code.
      if (run.full && step_end <= end) {
        list.append({at, step_end}, live, nullptr, width_);
        at = step_end;
      } else {
        const int32_t word_end =
            std::min({round_up(at + 1, kWordBits), round_up(end, kStepKeys), keys.end});
        append_partial(rows, {at, word_end}, list);
        at = word_end;
      }
    }
  }
}

/// The keys lie within one word.
void Tiler::append_partial(std::span<const Row> rows, Range keys, TileList& list) const {
  const int32_t word = keys.begin / kWordBits;
  BitSquare bits = {};
  Word seen = 0;
  for (size_t lane = 0; lane < rows.size(); ++lane) {
    bits[lane] =
        lane > 0 && rows[lane] == rows[lane - 1] ? bits[lane - 1] : plan_.word(rows[lane], word);
    seen |= bits[lane];
  }
  transpose(bits,
            static_cast<int>(std::bit_ceil(std::max<size_t>(rows.size(), std::bit_width(seen)))));
  const auto column = [&](int32_t key) { return &bits[key - word * kWordBits]; };

  for (int32_t at = keys.begin; at < keys.end; at = round_up(at + 1, kStepKeys)) {
    Range step = {at, std::min(round_up(at + 1, kStepKeys), keys.end)};
    Word any = 0;
    for (int32_t key = step.begin; key < step.end; ++key) any |= *column(key);
    if (any == 0) continue;
    // Unseen keys are trimmed where they border on more of the same; a small hole is cheaper kept.
    const bool follows_tile = list.keys().end == step.begin && step.begin > 0;
    const bool precedes_key = step.end % kWordBits != 0 && *column(step.end) != 0;
    while (!follows_tile && *column(step.begin) == 0) ++step.begin;
    while (!precedes_key && *column(step.end - 1) == 0) --step.end;
    const Word* first = column(step.begin);
    const bool uniform = std::count(first, first + step.size(), any) == step.size();
    list.append(step, any, uniform ? nullptr : first, width_);
  }
}

}  // namespace maskfuse::cpu
