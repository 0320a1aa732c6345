// Works out the peak and total of each row whose log-sum-exp is too large, between backward's first
// kernel and its main one. Scores come from forward's own code, so that they have forward's bits.
#include "backends/cuda/mma/softmax.cuh"
#include "backends/cuda/sm90/backward_layout.cuh"
#include "backends/cuda/sm90/forward_rows.cuh"
#include "backends/cuda/sm90/product.cuh"
#include "backends/cuda/sm90/variants.cuh"

namespace maskfuse::cuda::sm90 {
namespace {

constexpr int kStages = 2;
constexpr int kBlocksPerMultiprocessor = 2;

/// One warpgroup, whose first thread also begins the copies.
template <class T, int kChannels>
class PeakFinder {
 public:
  static constexpr int kQueries = backward_queries(kChannels);

  struct Shared {
    Tile<T, kQueries, kChannels> q;
    Tile<T, kTileKeys, kChannels> k[kStages];
    Barrier q_arrived;
    Barrier k_arrived[kStages];
  };

  __device__ PeakFinder(const ForwardArguments& arguments, Shared& shared)
      : arguments_(arguments), shared_(shared) {}

  __device__ __forceinline__ void visit(uint32_t entry, QueryNumbers<kQueries>& numbers,
                                        const View& sink_shares) {
    const QueryBlock own(arguments_.call, arguments_.schedule.by_query, entry);
    if (threadIdx.x == 0) {
      shared_.q_arrived.arrive_and_expect_tx(sizeof shared_.q);
      shared_.q.load(arguments_.q_map, {own.sample, own.head, own.block * kQueries},
                     shared_.q_arrived);
    }
    shared_.q_arrived.wait(visits_++ % 2);

#pragma unroll 1
    for (int first = 0; first < kQueries; first += kGroupRows) {
      const Softmax softmax = softmax_of(own, first);
      unrolled<2>([&](int half) {
        const float total = sum_across<kQuad>(softmax.total[half]);
        const int row = first + warp_row() + row_of(lane(), half);
        const int32_t query = own.block * kQueries + row;
        if (lane() % kQuad != 0 || query >= arguments_.call.queries || total == 0.0F) return;
        const float lse = *address_of<float>(arguments_.lse, own.sample, own.head, query);
        if (!is_too_large(lse, arguments_.call.q.dtype)) return;
        const Normaliser<float> normaliser(times(softmax.peak[half], arguments_.units.unit), total,
                                           sink_of<float>(arguments_.call.scoring.sinks, own.head));
        if (!normaliser.matches(lse)) return;
        numbers.peak[slot_of(row)] = softmax.peak[half];
        numbers.log2_lse[slot_of(row)] = -log2f(normaliser.factor);
        if (sink_shares.data == nullptr) return;
        *address_of<float>(sink_shares, own.sample, own.head, query) = normaliser.sink_share;
      });
    }
  }

 private:
  __device__ static int warp_row() { return threadIdx.x / kWarpSize * kWarpRows; }

  /// Of the block's 64 rows from `first` on.
  __device__ __forceinline__ Softmax softmax_of(const QueryBlock& own, int first) {
    const ForwardRows<ForwardLayout<T, kChannels, true, false>> rows(
        arguments_, {ForwardJob::Kind::kFirstTry, own.sample, own.head},
        own.block * kQueries + first + warp_row());
    const Strip strip = arguments_.schedule.by_query.of(own.sample, own.head, own.block);
    Softmax softmax;
    Cursor<kStages> ahead = stage_;
    const auto load = [&](int32_t block) {
      if (threadIdx.x == 0) {
        Barrier& arrived = shared_.k_arrived[ahead.index];
        arrived.arrive_and_expect_tx(sizeof shared_.k[0]);
        load_keys(shared_.k[ahead.index], arguments_.k_map, arguments_.call,
                  {own.sample, own.head / arguments_.call.group, block * kTileKeys}, arrived);
      }
      ahead.advance();
    };

#pragma unroll 1
    for (const TileRun run : strip) {
      load(run.begin);
#pragma unroll 1
      for (int32_t block = run.begin; block < run.end; ++block, stage_.advance()) {
        if (block + 1 < run.end) load(block + 1);
        shared_.k_arrived[stage_.index].wait(stage_.lap);
        const QueryMajorBits bits = rows.bits_of(block);
        Accumulator<kTileKeys> scores;
        multiply<kChannels>(scores, rows_of(shared_.q, first), rows_of(shared_.k[stage_.index]));
        wait_for<0>(scores);
        __syncthreads();
        rows.apply_options(scores, block);
        hide(scores, bits, -kInfinity<float>);
        softmax.take<true>(scores, arguments_.units.log2_unit);
      }
    }
    return softmax;
  }

  const ForwardArguments& arguments_;
  Shared& shared_;
  Cursor<kStages> stage_;
  uint32_t visits_ = 0;
};

/// Most calls have no such row, so a few blocks look at all entries, many at a time.
template <class T, int kChannels>
__global__ void __launch_bounds__(kGroupThreads, kBlocksPerMultiprocessor)
    find_peaks(const __grid_constant__ ForwardArguments arguments,
               QueryNumbers<backward_queries(kChannels)>* numbers, uint32_t entries,
               const __grid_constant__ View sink_shares) {
  using Finder = PeakFinder<T, kChannels>;
  auto& shared = dynamic_shared<typename Finder::Shared>();
  if (threadIdx.x == 0) {
    shared.q_arrived.init(1);
    for (Barrier& arrived : shared.k_arrived) arrived.init(1);
    publish_shared();
  }
  __syncthreads();

  Finder finder(arguments, shared);
  for (uint32_t base = blockIdx.x; base < entries; base += gridDim.x * kWarpSize) {
    const uint32_t own = base + lane() * gridDim.x;
    uint32_t wanted = __ballot_sync(kWholeWarp, own < entries && numbers[own].has_peaks != 0);
    for (; wanted != 0; wanted &= wanted - 1) {
      const uint32_t entry = base + (__ffs(wanted) - 1) * gridDim.x;
      finder.visit(entry, numbers[entry], sink_shares);
    }
  }
}

}  // namespace

void launch_find_peaks(Session& session, const Variant& variant, const BackwardArguments& backward,
                       void* numbers, int64_t entries) {
  const ForwardArguments arguments = {
      .q_map = backward.q_map,
      .k_map = backward.k_map,
      .call = backward.call,
      .units = backward.units,
      .schedule = backward.schedule,
      .lse = {const_cast<void*>(backward.lse.data), backward.lse.dtype, backward.lse.rank,
              backward.lse.shape, backward.lse.strides}};
  const int64_t blocks =
      std::min<int64_t>(entries, kBlocksPerMultiprocessor * session.multiprocessors());
  with_types(variant, [&]<class T, int kChannels>() {
    launch(session, find_peaks<T, kChannels>,
           {blocks, kGroupThreads, sizeof(typename PeakFinder<T, kChannels>::Shared)}, arguments,
           static_cast<QueryNumbers<backward_queries(kChannels)>*>(numbers),
           static_cast<uint32_t>(entries), backward.sink_shares);
  });
}

}  // namespace maskfuse::cuda::sm90
