#include "distributed/necklace.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/portable.h"

namespace maskfuse::distributed {
namespace {

/// A rank may get this much more than its share of the work, where that makes the cuts cheaper.
constexpr double kSlack = 0.01;

/// Chunks as a ring. A place on it counts tokens from the first, and may go round twice.
class Necklace {
 public:
  Necklace(const Line& line, const Chunks& chunks) : line_(line), chunks_(chunks) {
    for (const Chunk& chunk : chunks) {
      starts_.push_back(starts_.back() + chunk.size());
      pairs_before_.push_back(pairs_before_.back() + line.pairs(chunk));
    }
  }

  int64_t size() const { return starts_.back(); }
  int64_t pairs() const { return pairs_before_.back(); }
  std::span<const int64_t> starts() const { return starts_; }

  int64_t pairs_before(int64_t place) const {
    const auto [n, token] = find(place);
    return place / size() * pairs() + pairs_before_[n] + line_.pairs({chunks_[n].begin, token});
  }

  int64_t cut_cost(int64_t place) const {
    const auto [n, token] = find(place);
    return token == chunks_[n].begin ? 0 : line_.cut_cost(token);
  }

  Chunks arc(int64_t place, int64_t count) const {
    Chunks arc;
    for (const int64_t end = place + count; place < end; place += arc.back().size()) {
      const auto [n, token] = find(place);
      arc.push_back(
          {token, static_cast<int32_t>(std::min<int64_t>(chunks_[n].end, token + end - place))});
    }
    return joined(std::move(arc));
  }

 private:
  /// The chunk and the token at a place.
  std::pair<int64_t, int32_t> find(int64_t place) const {
    place %= size();
    const int64_t n = std::ranges::upper_bound(starts_, place) - starts_.begin() - 1;
    return {n, chunks_[n].begin + static_cast<int32_t>(place - starts_[n])};
  }

  const Line& line_;
  const Chunks& chunks_;
  std::vector<int64_t> starts_ = {0};
  std::vector<int64_t> pairs_before_ = {0};
};

/// Where an arc of `count` tokens starts that is cheapest to cut, of those whose work is within
/// `tolerance` of their share. Among `samples` evenly spaced arcs, some must have more and some
/// less.
int64_t best_start(const Necklace& ring, int64_t count, double tolerance, int64_t samples) {
  const double share = static_cast<double>(ring.pairs()) * static_cast<double>(count) /
                       static_cast<double>(ring.size());
  const auto excess = [&](int64_t start) {
    return static_cast<double>(ring.pairs_before(start + count) - ring.pairs_before(start)) - share;
  };
  std::vector<int64_t> starts;
  for (const int64_t edge : ring.starts())
    starts.insert(starts.end(), {edge, edge + ring.size() - count});
  for (int64_t n = 0; n < samples; ++n) {
    int64_t low = ring.size() * n / samples;
    int64_t high = ring.size() * (n + 1) / samples;
    const bool is_over = excess(low) > 0;
    if (is_over != (excess(high) > 0)) {
      while (high - low > 1)
        ((excess((low + high) / 2) > 0) == is_over ? low : high) = (low + high) / 2;
    }
    starts.insert(starts.end(), {low, high});
  }
  return std::ranges::min(starts, {}, [&](int64_t start) {
    return std::pair(std::max(std::abs(excess(start)), tolerance),
                     ring.cut_cost(start) + ring.cut_cost(start + count));
  });
}

/// No rank is to get over `most` pairs for each of its tokens.
void split(const Line& line, const Chunks& tokens, std::span<const int64_t> quotas,
           std::span<Chunks> hands, double most) {
  if (tokens.empty()) return;
  if (hands.size() == 1) {
    for (const Chunk& places : tokens) line.add_tokens(places, hands[0]);
    return;
  }
  const Necklace ring(line, tokens);
  const int64_t ranks = std::ssize(hands);
  const int64_t half = ranks / 2;
  const int64_t count = std::reduce(quotas.begin(), quotas.begin() + half);
  const double spare = most - static_cast<double>(ring.pairs()) / static_cast<double>(ring.size());
  const auto splits_left = static_cast<double>(std::bit_width(hands.size() - 1));
  const double tolerance =
      spare * static_cast<double>(std::min(count, ring.size() - count)) / splits_left;
  const int64_t start = best_start(ring, count, tolerance, round_up<int64_t>(64, ranks));
  split(line, ring.arc(start, count), quotas.first(half), hands.first(half), most);
  split(line, ring.arc(start + count, ring.size() - count), quotas.subspan(half),
        hands.subspan(half), most);
}

}  // namespace

void share_out(const Line& line, const Chunks& tokens, std::span<const int64_t> quotas,
               std::span<Chunks> hands) {
  const Necklace ring(line, tokens);
  const double mean =
      static_cast<double>(ring.pairs()) / static_cast<double>(std::max<int64_t>(ring.size(), 1));
  split(line, tokens, quotas, hands, (1 + kSlack) * mean);
  for (Chunks& hand : hands) hand = joined(std::move(hand));
}

Chunks joined(Chunks chunks) {
  std::ranges::sort(chunks, {}, &Chunk::begin);
  Chunks result;
  for (const Chunk& chunk : chunks) {
    if (!result.empty() && chunk.begin <= result.back().end) {
      result.back().end = std::max(result.back().end, chunk.end);
    } else if (chunk.size() > 0) {
      result.push_back(chunk);
    }
  }
  return result;
}

}  // namespace maskfuse::distributed
