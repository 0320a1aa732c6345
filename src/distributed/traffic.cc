#include "distributed/traffic.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/threads.h"
#include "distributed/necklace.h"

namespace maskfuse::distributed {
namespace {

/// The union of many rows' keys, as bits.
class SeenKeys {
 public:
  explicit SeenKeys(const Plan& plan)
      : pool_(plan.pool().data()), words_(ceil_div<int64_t>(plan.shape().keys, kWordBits)) {}

  /// A row's n-th span mostly overlaps that of the row before, so it is marked only when it stops.
  void add(std::span<const Span> row) {
    if (open_.size() < row.size()) open_.resize(row.size());
    for (size_t n = 0; n < row.size(); ++n) {
      Span& open = open_[n];
      if (open.origin == row[n].origin && row[n].begin <= open.end && open.begin <= row[n].end) {
        open = {std::min(open.begin, row[n].begin), std::max(open.end, row[n].end), open.origin};
      } else {
        mark(std::exchange(open, row[n]));
      }
    }
  }

  /// Calls visit(word, bits) in order, and forgets the keys.
  template <class Visit>
  void take(const Visit& visit) {
    for (const Span& span : std::exchange(open_, {})) mark(span);
    for (const Chunk& words : joined(std::exchange(marked_, {}))) {
      for (int32_t w = words.begin; w < words.end; ++w) visit(w, std::exchange(words_[w], 0));
    }
  }

 private:
  void mark(const Span& span) {
    if (span.begin == span.end) return;
    for (int32_t w = span.first_word(); w < span.end_word(); ++w) words_[w] |= span.word(pool_, w);
    marked_.push_back({span.first_word(), span.end_word()});
    poll_.after(marked_.back().size());
  }

  const Word* pool_;
  std::vector<Word> words_;
  std::vector<Span> open_;
  Chunks marked_;  // In words.
  InterruptPoll poll_;
};

}  // namespace

std::vector<Holding> holdings_of(std::span<const Chunks> hands) {
  std::vector<Holding> holdings;
  for (int32_t rank = 0; rank < std::ssize(hands); ++rank) {
    int32_t held = 0;
    for (const Chunk& chunk : hands[rank]) {
      holdings.push_back({chunk, rank, held - chunk.begin});
      held += chunk.size();
    }
  }
  std::ranges::sort(holdings, {}, &Holding::begin);
  return holdings;
}

std::vector<RankLoad> survey(const Plan& plan, std::span<const Chunks> hands,
                             const VisitNeeds& visit) {
  const std::vector<Holding> holdings = holdings_of(hands);
  std::vector<RankLoad> loads(hands.size());
  std::vector<Need> needs;
  SeenKeys seen(plan);
  for (int64_t rank = 0; rank < std::ssize(hands); ++rank) {
    for (const Chunk& chunk : hands[rank]) {
      for_each_row(plan, chunk, [&](int32_t, std::span<const Span> row) { seen.add(row); });
    }
    needs.clear();
    auto holding = holdings.begin();
    seen.take([&](int32_t word, Word bits) {
      while (bits != 0) {
        const int32_t key = word * kWordBits + std::countr_zero(bits);
        if (key >= holding->end)
          holding = std::ranges::upper_bound(holding, holdings.end(), key, {}, &Holding::end);
        const Word part = bits & range_word(holding->begin, holding->end, word);
        bits ^= part;
        if (holding->owner == rank) continue;
        needs.push_back({holding->owner, word, part, holding->shift});
        const int keys = std::popcount(part);
        loads[holding->owner].sent += keys;
        loads[rank].received += keys;
      }
    });
    visit(rank, needs);
  }
  return loads;
}

int64_t busiest_link(std::span<const RankLoad> loads) {
  int64_t most = 0;
  for (const RankLoad& load : loads) most = std::max({most, load.sent, load.received});
  return most;
}

}  // namespace maskfuse::distributed
