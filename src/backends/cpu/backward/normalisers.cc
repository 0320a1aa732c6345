#include "backends/cpu/backward/normalisers.h"

#include "backends/cpu/forward/attender.h"
#include "backends/cpu/tiles/tiler.h"
#include "core/threads.h"

namespace maskfuse::cpu {
namespace {

/// Below this, rounding the log-sum-exp moves a weight by less than 16 units in its last place.
bool is_large(double lse) { return std::abs(lse) >= 32 && lse != kHiddenScore; }

}  // namespace

template <class Real>
Normalisers<Real>::Normalisers(const Problem& problem, const Kernels<Real>& kernels,
                               const ConstView& lse)
    : problem_(problem), lse_(lse) {
  const Partition partition(problem);
  std::vector<int64_t> blocks;
  for (int64_t block = 0; block < partition.size(); ++block) {
    if (has_large_row(partition[block])) blocks.push_back(block);
  }
  if (!blocks.empty()) rework(kernels, partition, blocks);
}

template <class Real>
bool Normalisers<Real>::has_large_row(const Block& block) const {
  bool found = false;
  block.for_each_lane(
      [&](int, int64_t head, int64_t query) { found |= is_large(lse(block.sample, head, query)); });
  return found;
}

template <class Real>
void Normalisers<Real>::rework(const Kernels<Real>& kernels, const Partition& partition,
                               std::span<const int64_t> blocks) {
  reworked_.resize(problem_.batch * problem_.heads * problem_.queries);
  Problem scores_only = problem_;
  scores_only.value_size = scores_only.v.shape[3] = 0;
  scores_only.scoring.dropout = {};
  const auto store = TileStore::of(problem_, kernels.engine.tiling);
  const double cost = partition.cost(problem_.plan->widest_row());
  share_tasks({std::ssize(blocks), cost, problem_.threads}, [&](Tasks& tasks) {
    Attender<Real> attender(scores_only, kernels, Layout::kKeyMajor);
    Tiler tiler(problem_, *store);
    Partial<Real> partial(0);
    while (const auto task = tasks.next()) {
      const Visit visit = tiler.visit(partition[blocks[*task]]);
      attender.start(visit);
      attender.attend(visit.tiles->all(), partial);
      visit.block.for_each_lane([&](int lane, int64_t head, int64_t query) {
        const Real sink = sink_of<Real>(problem_.scoring.sinks, head);
        const auto [factor, with_sink] = normaliser(partial, lane, sink);
        const Real given = lse(visit.block.sample, head, query);
        Reworked& row = reworked_[index(visit.block.sample, head, query)];
        if (is_mark(factor) || std::abs(with_sink.lse() - given) >
                                   std::numeric_limits<Real>::epsilon() * std::abs(given)) {
          row = {{0, given}, std::exp(sink - given)};
        } else {
          row = {{partial.softmax.peak[lane], -std::log(factor)},
                 std::exp(sink - with_sink.peak) / with_sink.total};
        }
      });
    }
  });
}

template <class Real>
auto Normalisers<Real>::row(int64_t sample, int64_t head, int64_t query) const -> Row {
  const Real own = lse(sample, head, query);
  return is_large(own) ? reworked_[index(sample, head, query)].row : Row{0, own};
}

template <class Real>
Real Normalisers<Real>::sink_share(int64_t sample, int64_t head, int64_t query, Real sink) const {
  const Real own = lse(sample, head, query);
  return is_large(own) ? reworked_[index(sample, head, query)].sink_share : std::exp(sink - own);
}

template class Normalisers<float>;
template class Normalisers<double>;

}  // namespace maskfuse::cpu
