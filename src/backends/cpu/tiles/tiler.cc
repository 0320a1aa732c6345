#include "backends/cpu/tiles/tiler.h"

#include <array>
#include <bit>

namespace maskfuse::cpu {
namespace {

// Along the edge of a mask, the busy lanes are looked at anew after this many keys. A step with no
// visible key is left out, so a page with none is never read.
constexpr int32_t kStepKeys = kKeyGroup;

// A head with up to this many lists has them all remembered.
constexpr int64_t kRecentLists = 128;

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

Tiler::Tiler(const Problem& problem, const TileStore& store)
    : plan_(problem.plan->view()),
      keys_(static_cast<int32_t>(problem.keys)),
      store_(store),
      gatherer_(store.tiling()) {}

Visit Tiler::visit(const Block& block) {
  const TileList::Source source = {plan_.index(block.sample, block.first_head, block.queries[0]),
                                   block.heads, block.queries.count};
  if (const TileList* stored = store_.find(block, source)) return {block, stored};
  if (recent_.empty()) {
    const int64_t lists = store_.lists_in_head();
    recent_.resize(lists > 1 && lists <= kRecentLists ? lists : 2);
  }
  if (recent_[last_].source() == source) return {block, &recent_[last_]};
  const size_t own = store_.place_in_head(block) % recent_.size();
  last_ = own == last_ ? (own + 1) % recent_.size() : own;
  TileList& list = recent_[last_];
  if (list.source() != source) {
    list.start(source);
    derive(block, list);
    gatherer_.regroup(list);
    store_.offer(block, list);
  }
  return {block, &list};
}

void Tiler::derive(const Block& block, TileList& list) {
  std::array<Row, kBlockLanes> storage;
  Word live = 0;
  block.for_each_lane([&](int lane, int64_t head, int64_t query) {
    storage[lane] = plan_.row(block.sample, head, query);
    live |= Word{storage[lane].count > 0} << lane;
  });
  const auto rows = std::span(storage).first(block.lanes());

  int32_t at = 0;
  for (const Run& run : cover_.of(plan_, rows)) {
    at = std::max(at, run.begin);
    while (at < run.end) {
      const int32_t step_end = std::min(round_up(at + 1, kStepKeys), keys_);
      // A full run that ends inside a step leaves that step whole to the partial code.
      if (run.full && step_end <= run.end) {
        list.append({at, step_end}, live, nullptr, store_.tiling());
        at = step_end;
      } else {
        const int32_t word_end =
            std::min({round_up(at + 1, kWordBits), round_up(run.end, kStepKeys), keys_});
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
    const bool follows_tile = list.reaches(step.begin);
    const bool precedes_key = step.end % kWordBits != 0 && *column(step.end) != 0;
    while (!follows_tile && *column(step.begin) == 0) ++step.begin;
    while (!precedes_key && *column(step.end - 1) == 0) --step.end;
    const Word* first = column(step.begin);
    const bool uniform = std::count(first, first + step.size(), any) == step.size();
    list.append(step, any, uniform ? nullptr : first, store_.tiling());
  }
}

}  // namespace maskfuse::cpu
