#include "backends/cpu/backward/normalisers.h"

#include "backends/cpu/forward/attender.h"
#include "backends/cpu/tiles/tiler.h"
#include "core/threads.h"

namespace maskfuse::cpu {
namespace {

constexpr float kEpsilon = std::numeric_limits<float>::epsilon();

/// Below this, rounding the log-sum-exp moves a weight by less than one part in a million.
bool is_large(float lse) { return std::abs(lse) >= 32 && lse != kHiddenScore; }

}  // namespace

Normalisers::Normalisers(const Problem& problem, const Kernels& kernels, const ConstView& lse)
    : problem_(problem), lse_(lse) {
  const Partition partition(problem);
  std::vector<int64_t> blocks;
  for (int64_t block = 0; block < partition.size(); ++block) {
    if (has_large_row(partition[block])) blocks.push_back(block);
  }
  if (!blocks.empty()) rework(kernels, partition, blocks);
}

bool Normalisers::has_large_row(const Block& block) const {
  bool found = false;
  block.for_each_lane(
      [&](int, int64_t head, int64_t query) { found |= is_large(lse(block.sample, head, query)); });
  return found;
}

void Normalisers::rework(const Kernels& kernels, const Partition& partition,
                         std::span<const int64_t> blocks) {
  reworked_.resize(problem_.batch * problem_.heads * problem_.queries);
  Problem scores_only = problem_;
  scores_only.value_size = scores_only.v.shape[3] = 0;
  scores_only.scoring.dropout = {};
  const auto store = TileStore::of(problem_, {kernels.width});
  const double cost = partition.cost(problem_.plan->widest_row());
  share_tasks({std::ssize(blocks), cost, problem_.threads}, [&](Tasks& tasks) {
    Attender attender(scores_only, kernels, Layout::kKeyMajor);
    Tiler tiler(problem_, *store);
    Partial partial(0);
    while (const auto task = tasks.next()) {
      const Visit visit = tiler.visit(partition[blocks[*task]]);
      attender.start(visit);
      attender.attend(visit.tiles->all(), partial);
      visit.block.for_each_lane([&](int lane, int64_t head, int64_t query) {
        const float sink = sink_of(problem_.scoring.sinks, head);
        const auto [factor, with_sink] = normaliser(partial, lane, sink);
        const float given = lse(visit.block.sample, head, query);
        Reworked& row = reworked_[index(visit.block.sample, head, query)];
        if (is_mark(factor) || std::abs(with_sink.lse() - given) > kEpsilon * std::abs(given)) {
          row = {{0, given}, std::exp(sink - given)};
        } else {
          row = {{partial.softmax.peak[lane], -std::log(factor)},
                 std::exp(sink - with_sink.peak) / with_sink.total};
        }
      });
    }
  });
}

Normalisers::Row Normalisers::row(int64_t sample, int64_t head, int64_t query) const {
  const float own = lse(sample, head, query);
  return is_large(own) ? reworked_[index(sample, head, query)].row : Row{0, own};
}

float Normalisers::sink_share(int64_t sample, int64_t head, int64_t query, float sink) const {
  const float own = lse(sample, head, query);
  return is_large(own) ? reworked_[index(sample, head, query)].sink_share : std::exp(sink - own);
}

}  // namespace maskfuse::cpu
