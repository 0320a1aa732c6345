#include "backends/cpu/tiles/gatherer.h"

namespace maskfuse::cpu {
namespace {

// A wide tile with fewer keys than this is not worth starting: they join the narrower ones.
constexpr int kLeastWideKeys = 32;

// Products take 4 or 6 keys at a time.
constexpr int64_t kProductKeys = 12;

}  // namespace

void Gatherer::Seen::clear() {
  keys.clear();
  columns.clear();
}

void Gatherer::Seen::add(int64_t key, Word column) {
  keys.push_back(key);
  columns.push_back(column);
}

void Gatherer::Seen::add(const Tile& tile) {
  for (int key = 0; key < tile.size(); ++key) {
    if (tile.column(key) != 0) add(tile.keys[key], tile.column(key));
  }
}

Gatherer::Gatherer(Tiling tiling)
    : tiling_(tiling), first_lanes_(~Word{0} / lanes_in({0, tiling.width})) {}

Word Gatherer::vectors(Word lanes) const {
  // Adding ones to a vector's lower lanes carries into its last lane if any is set.
  const Word last_lanes = first_lanes_ << (tiling_.width - 1);
  return ((((lanes & ~last_lanes) + ~last_lanes) | lanes) & last_lanes) >> (tiling_.width - 1);
}

/// Counts in products of one key with one vector.
bool Gatherer::is_wasteful(const TileList& list) const {
  constexpr int64_t kLeastSaving = 96;
  int64_t computed = 0;
  int64_t needed = 0;
  for (int t = 0; t < list.size(); ++t) {
    const Tile tile = list[t];
    computed +=
        int64_t{tile.size()} * (lane_range(tile.lanes, tiling_.width).size() / tiling_.width);
    if (tile.columns == nullptr) {
      needed += int64_t{tile.size()} * std::popcount(vectors(tile.lanes));
    } else {
      for (int key = 0; key < tile.size(); ++key)
        needed += std::popcount(vectors(tile.columns[key]));
    }
  }
  return computed - needed >= std::max(kLeastSaving, computed / 5);
}

void Gatherer::regroup(TileList& list) {
  if (!is_wasteful(list)) return join_fragments(list);
  levels_[0].clear();
  for (int t = 0; t < list.size(); ++t) levels_[0].add(list[t]);
  const Word live = list.lanes();
  list.start(TileList::Source(list.source()));
  place({0, kBlockLanes}, 0, live, list);
}

/// Joins short tiles across gaps, such as the rows of an image, where that adds few pairs.
void Gatherer::join_fragments(TileList& list) {
  constexpr int kLeastJoins = 4;
  const auto pairs = [&](int keys, Word lanes) {
    return keys * lane_range(lanes, tiling_.width).size();
  };
  ends_.clear();
  for (int t = 0; t < list.size(); ends_.push_back(t)) {
    int keys = 0;
    int apart = 0;  // The pairs of these tiles as they are.
    for (Word lanes = 0; t < list.size(); ++t) {
      const Tile next = list[t];
      const bool is_first = keys == 0;
      keys += next.size();
      lanes |= next.lanes;
      apart += pairs(next.size(), next.lanes);
      if (is_first) continue;
      const bool is_adjacent = list[t - 1].keys.extent().end == next.keys.first;
      if (is_adjacent || keys > tiling_.most_keys || 7 * pairs(keys, lanes) > 8 * apart) break;
    }
  }
  if (list.size() - std::ssize(ends_) < kLeastJoins) return;
  const TileList fragments = list;
  list.start(fragments.source());
  int t = 0;
  for (const int end : ends_) {
    shared_.clear();
    while (t < end) shared_.add(fragments[t++]);
    list.gather(shared_.keys, shared_.columns);
  }
}

/// Makes tiles of `levels_[level]`, whose columns lie within `lanes`.
void Gatherer::place(Range lanes, int level, Word live, TileList& list) {
  const Seen& seen = levels_[level];
  const Word all = vectors(live & lanes_in(lanes));
  if (std::popcount(all) <= 1) return emit(seen, list);

  shared_.clear();
  for (size_t i = 0; i < seen.keys.size(); ++i) {
    if (vectors(seen.columns[i]) == all) shared_.add(seen.keys[i], seen.columns[i]);
  }
  const bool shares = std::popcount(all) == 2 || std::ssize(shared_.keys) >= kLeastWideKeys;
  if (shares) emit(shared_, list);

  const int32_t middle = (lanes.begin + lanes.end) / 2;
  for (const Range half : {Range{lanes.begin, middle}, Range{middle, lanes.end}}) {
    Seen& rest = levels_[level + 1];
    rest.clear();
    const Word own = lanes_in(half);
    for (size_t i = 0; i < seen.keys.size(); ++i) {
      const Word column = seen.columns[i];
      if ((column & own) != 0 && !(shares && vectors(column) == all))
        rest.add(seen.keys[i], column & own);
    }
    if (!rest.keys.empty()) place(half, level + 1, live, list);
  }
}

/// In tiles of about equal size.
void Gatherer::emit(const Seen& seen, TileList& list) const {
  const int64_t most = tiling_.most_keys;
  for (int64_t first = 0, left = std::ssize(seen.keys); left > 0;) {
    const int64_t size =
        std::min({round_up(ceil_div(left, ceil_div(left, most)), kProductKeys), most, left});
    list.gather(std::span(seen.keys).subspan(first, size),
                std::span(seen.columns).subspan(first, size));
    first += size;
    left -= size;
  }
}

}  // namespace maskfuse::cpu
