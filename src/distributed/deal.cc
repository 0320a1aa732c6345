// Dealing the tokens.
#include <algorithm>
#include <array>
#include <utility>

#include "core/float_mode.h"
#include "core/text.h"
#include "distributed/necklace.h"
#include "distributed/traffic.h"

namespace maskfuse::distributed {
namespace {

constexpr int64_t kMaxRanks = 1 << 16;

struct Candidate {
  std::vector<Chunks> hands;
  std::vector<RankLoad> loads;
  std::vector<int64_t> readers;  ///< Of each word of keys: the ranks that fetch any of them.

  int64_t most(int64_t RankLoad::* what) const { return std::ranges::max(loads, {}, what).*what; }

  int64_t all_sent() const {
    return std::transform_reduce(loads.begin(), loads.end(), int64_t{0}, std::plus(),
                                 std::mem_fn(&RankLoad::sent));
  }

  bool has_busy_sender() const { return 4 * most(&RankLoad::sent) > 5 * most(&RankLoad::received); }

  /// The busiest link and the mean one count alike, since links often share a switch.
  bool beats(const Candidate& other) const {
    const auto traffic = [](const Candidate& c) {
      return busiest_link(c.loads) + c.all_sent() / std::ssize(c.loads);
    };
    const int64_t pairs = other.most(&RankLoad::pairs);
    return traffic(*this) < traffic(other) && most(&RankLoad::pairs) <= pairs + pairs / 80;
  }
};

class Dealer {
 public:
  Dealer(const Plan& plan, int64_t ranks) : plan_(plan), work_(plan), ranks_(ranks) {}

  /// Dealing in order makes the fewest cuts. Two other ways relieve a rank that must send much.
  Candidate best() const {
    const std::array all = {joined({work_.all()})};
    Candidate best = dealt(Line(work_), all);
    const auto consider = [&](Candidate other) {
      if (other.beats(best)) best = std::move(other);
    };
    if (Chunks folds = long_documents(); best.has_busy_sender() && !folds.empty()) {
      consider(dealt(Line(work_, std::move(folds)), all));
    }
    if (best.has_busy_sender()) consider(dealt(Line(work_), by_demand(best)));
    return best;
  }

 private:
  /// Each rank gets an equal part of each group of places. The groups together hold all.
  Candidate dealt(const Line& line, std::span<const Chunks> groups) const {
    Candidate candidate = {.hands = std::vector<Chunks>(ranks_)};
    std::vector<int64_t> quotas(ranks_);
    int64_t so_far = 0;
    for (const Chunks& group : groups) {
      const int64_t before = so_far;
      for (const Chunk& chunk : group) so_far += chunk.size();
      for (int64_t rank = 0; rank < ranks_; ++rank) {
        quotas[rank] = ceil_div(so_far - rank, ranks_) - ceil_div(before - rank, ranks_);
      }
      share_out(line, group, quotas, candidate.hands);
    }
    candidate.readers.resize(ceil_div<int64_t>(so_far, kWordBits));
    candidate.loads = survey(plan_, candidate.hands, [&](int64_t, std::span<const Need> needs) {
      int32_t last = -1;
      for (const Need& need : needs) {
        if (std::exchange(last, need.word) != need.word) ++candidate.readers[need.word];
      }
    });
    for (int64_t rank = 0; rank < ranks_; ++rank) {
      for (const Chunk& chunk : candidate.hands[rank]) candidate.loads[rank].pairs += work_(chunk);
    }
    return candidate;
  }

  /// The runs of more than a rank's work whose rows grow, as a causal document's do. One ends where
  /// the rows' work drops by a quarter.
  Chunks long_documents() const {
    Chunks runs;
    const int32_t length = work_.all().end;
    const int64_t share = work_(work_.all()) / ranks_;
    for (int32_t begin = 0, end = 1; end <= length; ++end) {
      if (end < length && 4 * work_({end, end + 1}) >= 3 * work_({end - 1, end})) continue;
      const int64_t pairs = work_({begin, end});
      if (pairs > share && 5 * work_({begin, std::midpoint(begin, end)}) < 2 * pairs) {
        runs.push_back({begin, end});
      }
      begin = end;
    }
    return runs;
  }

  /// The tokens that many more ranks fetch than is usual, such as a prefix, and then the rest.
  std::array<Chunks, 2> by_demand(const Candidate& deal) const {
    const int32_t length = work_.all().end;
    const int64_t usual = ceil_div<int64_t>(deal.all_sent(), length);
    std::array<Chunks, 2> groups;
    for (int32_t w = 0; w < std::ssize(deal.readers); ++w) {
      const Chunk word = {w * kWordBits, std::min((w + 1) * kWordBits, length)};
      groups[deal.readers[w] > 2 * usual ? 0 : 1].push_back(word);
    }
    return {joined(std::move(groups[0])), joined(std::move(groups[1]))};
  }

  const Plan& plan_;
  Work work_;
  int64_t ranks_;
};

}  // namespace

Deal::Deal(const Mask& mask, const MaskShape& shape, int64_t ranks) : length_(shape.keys) {
  if (ranks < 1 || ranks > kMaxRanks) {
    fail("Deal: got ", ranks, " ranks; give 1 to ", kMaxRanks);
  }
  if (shape.queries != shape.keys) {
    fail("Deal: the shape has ", shape.queries, " queries and ", shape.keys,
         " keys; they must agree");
  }
  const std::shared_ptr<const Plan> plan = Plan::of("ContextParallel", mask, shape);
  const DefaultFloatMode mode;
  Candidate best = Dealer(*plan, ranks).best();
  hands_ = std::move(best.hands);
  loads_ = std::move(best.loads);
}

const Chunks& Deal::chunks(int64_t rank) const {
  if (rank < 0 || rank >= std::ssize(hands_)) {
    fail("Deal: rank is ", rank, "; it must be from 0 to ", hands_.size() - 1);
  }
  return hands_[rank];
}

}  // namespace maskfuse::distributed
