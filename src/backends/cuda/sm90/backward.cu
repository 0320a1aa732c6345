#include "backends/cuda/sm90/backward_consumer.cuh"
#include "backends/cuda/sm90/backward_ends.cuh"
#include "backends/cuda/sm90/backward_producer.cuh"
#include "backends/cuda/sm90/variants.cuh"

namespace maskfuse::cuda::sm90 {
namespace {

/// One thread block stays on each multiprocessor, and takes tasks until there are none.
template <class Layout>
__global__ void __launch_bounds__(kBackwardThreads, 1)
    backward_kernel(const __grid_constant__ BackwardArguments arguments,
                    const __grid_constant__ typename Layout::Scratch scratch) {
  auto& shared = dynamic_shared<typename Layout::Shared>();
  if (threadIdx.x == 0) {
    shared.job_ring.init(1, kBackwardWarps);
    shared.query_ring.init(kGroupWarps, kBackwardWarps);
    publish_shared();
  }
  __syncthreads();

  const int warp = uniform(threadIdx.x / kWarpSize);
  if (warp < kGroupWarps) {
    cutlass::arch::warpgroup_reg_dealloc<kProducerRegisters>();
    BackwardProducer<Layout>(arguments, scratch, shared).run();
  } else {
    cutlass::arch::warpgroup_reg_alloc<kConsumerRegisters>();
    BackwardConsumer<Layout>(arguments, scratch, shared, warp - kGroupWarps).run();
  }
}

template <int kQueries>
BackwardScratch<kQueries> scratch_for(Session& session, int64_t entries) {
  BackwardScratch<kQueries> scratch;
  scratch.sums = reinterpret_cast<QuerySums*>(session.scratch<std::byte>(
      entries * (sizeof *scratch.sums + sizeof *scratch.numbers + sizeof *scratch.turns)));
  scratch.numbers = reinterpret_cast<decltype(scratch.numbers)>(scratch.sums + entries);
  scratch.turns = reinterpret_cast<decltype(scratch.turns)>(scratch.numbers + entries);
  return scratch;
}

}  // namespace

void launch_backward(Session& session, const Variant& variant, const BackwardArguments& arguments) {
  const Schedule& schedule = arguments.schedule;
  const int64_t entries =
      arguments.d_q.shape[0] * arguments.d_q.shape[1] * schedule.by_query.blocks;
  const int64_t blocks = std::min<int64_t>(schedule.tasks, session.multiprocessors());
  with_types(variant, [&]<class T, int kChannels>() {
    using Bare = BackwardLayout<T, kChannels, false>;
    using WithOptions = BackwardLayout<T, kChannels, true>;
    const auto scratch = scratch_for<Bare::kQueries>(session, entries);
    launch(session, begin_backward<T, kChannels>, {entries, kEndThreads}, arguments, scratch);
    launch_find_peaks(session, variant, arguments, scratch.numbers, entries);
    auto* kernel = variant.options ? backward_kernel<WithOptions> : backward_kernel<Bare>;
    if constexpr (kChannels == 128 && std::is_same_v<T, cutlass::bfloat16_t>) {
      if (variant.channels == 96) kernel = backward_kernel<BackwardLayout<T, 96, false>>;
    }
    launch(session, kernel, {blocks, kBackwardThreads, sizeof(typename Bare::Shared)}, arguments,
           scratch);
    launch(session, end_backward<T, kChannels>, {entries, kEndThreads}, arguments, scratch);
  });
}

}  // namespace maskfuse::cuda::sm90
