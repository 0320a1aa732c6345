// One rank's part in the traffic, cut into stages.
#include <algorithm>
#include <bit>

#include "core/text.h"
#include "distributed/traffic.h"

namespace maskfuse::distributed {
namespace {

using Keys = std::vector<int32_t>;

constexpr int32_t kPieceUnit = 128;  // Queries: a whole number of every kernel's tiles.
constexpr Chunk kNoKeys = {INT32_MAX, 0};

Chunk hull(Chunk a, Chunk b) { return {std::min(a.begin, b.begin), std::max(a.end, b.end)}; }

void list_keys(const Need& need, int32_t shift, Keys& keys) {
  for (Word bits = need.bits; bits != 0; bits &= bits - 1) {
    keys.push_back(need.word * kWordBits + std::countr_zero(bits) + shift);
  }
}

/// What a query sees of its own rank's keys.
struct Sight {
  int64_t pairs = 0;
  Chunk keys = kNoKeys;
  bool sees_more = false;
};

std::vector<Sight> sights_of(const Plan& plan, const Chunks& hand) {
  const KeyCounter count(plan);
  const std::vector<Holding> own = holdings_of({&hand, 1});
  const auto look = [&](const Span& span, Sight& sight) {
    int64_t pairs = 0;
    for (auto held = std::ranges::upper_bound(own, span.begin, {}, &Holding::end);
         held != own.end() && held->begin < span.end; ++held) {
      const Span part = span.within(held->begin, held->end);
      pairs += count(part);
      sight.keys = hull(sight.keys, {part.begin + held->shift, part.end + held->shift});
    }
    sight.pairs += pairs;
    sight.sees_more |= pairs < count(span);
  };
  std::vector<Sight> sights;
  for (const Holding& held : own) {
    sights.resize(held.end + held.shift);
    for_each_row(plan, held, [&](int32_t query, std::span<const Span> row) {
      for (const Span& span : row) look(span, sights[query + held.shift]);
    });
  }
  return sights;
}

std::vector<Piece> pieces_of(std::span<const Sight> sights, int64_t count) {
  const int64_t share = std::transform_reduce(sights.begin(), sights.end(), int64_t{0}, std::plus(),
                                              std::mem_fn(&Sight::pairs)) /
                        count;
  std::vector<Piece> pieces;
  int32_t query = 0;
  int64_t done = 0;
  for (int64_t n = 1; n <= count; ++n) {
    const int32_t first = query;
    Chunk keys = kNoKeys;
    for (; query < std::ssize(sights); ++query) {
      if (n < count && done >= n * share && query % kPieceUnit == 0) break;
      done += sights[query].pairs;
      keys = hull(keys, sights[query].keys);
    }
    pieces.push_back({{first, query}, {std::min(keys.begin, keys.end), keys.end}});
  }
  return pieces;
}

/// Each stage takes an equal part of what passes between each two ranks. So it bounds the senders'
/// memory as well as the receivers', and gives every rank the same share of its work on them.
void take_part(std::span<const Keys> by_rank, int64_t stage, int64_t stages, Keys& keys,
               Keys& counts) {
  for (const Keys& all : by_rank) {
    const int64_t begin = std::ssize(all) * stage / stages;
    const int64_t end = std::ssize(all) * (stage + 1) / stages;
    keys.insert(keys.end(), all.begin() + begin, all.begin() + end);
    counts.push_back(static_cast<int32_t>(end - begin));
  }
}

Route route_of(const Plan& plan, std::span<const Chunks> hands, int64_t rank) {
  std::vector<Keys> sent(hands.size());
  std::vector<Keys> received(hands.size());
  const auto loads = survey(plan, hands, [&](int64_t asker, std::span<const Need> needs) {
    for (const Need& need : needs) {
      if (asker == rank) list_keys(need, 0, received[need.owner]);
      if (need.owner == rank) list_keys(need, need.shift, sent[asker]);
    }
  });
  const int64_t shard = std::max<int64_t>(ceil_div(plan.shape().keys, std::ssize(hands)), 1);
  const int64_t stages = ceil_div(busiest_link(loads), shard);
  const std::vector<Sight> sights = sights_of(plan, hands[rank]);
  Route route = {.pieces = pieces_of(sights, stages + 1)};
  for (int32_t query = 0; query < std::ssize(sights); ++query) {
    if (sights[query].sees_more) route.askers.push_back(query);
  }
  for (int64_t n = 0; n < stages; ++n) {
    Stage& stage = route.stages.emplace_back();
    take_part(sent, n, stages, stage.sent, stage.sent_counts);
    take_part(received, n, stages, stage.received, stage.received_counts);
  }
  return route;
}

}  // namespace

Route Deal::route(const Mask& mask, const MaskShape& shape, int64_t rank) const {
  chunks(rank);  // Checks the rank.
  if (shape.queries != length_ || shape.keys != length_) {
    fail("Deal.route: the shape has ", shape.queries, " queries and ", shape.keys,
         " keys; both must be the deal's length, ", length_);
  }
  return route_of(*Plan::of("ContextParallel", mask, shape), hands_, rank);
}

}  // namespace maskfuse::distributed
