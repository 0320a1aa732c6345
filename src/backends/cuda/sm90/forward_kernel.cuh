#pragma once

#include "backends/cuda/sm90/forward_consumer.cuh"
#include "backends/cuda/sm90/forward_producer.cuh"

namespace maskfuse::cuda::sm90 {

/// One thread block stays on each multiprocessor, and takes tasks until there are none.
template <class Layout>
__global__ void __launch_bounds__(Layout::kThreads, 1)
    forward_kernel(const __grid_constant__ ForwardArguments arguments) {
  auto& shared = dynamic_shared<typename Layout::Shared>();
  if (threadIdx.x == 0) {
    for (const CUtensorMap* map : {&arguments.q_map, &arguments.k_map, &arguments.v_map}) {
      cute::prefetch_tma_descriptor(map);
    }
    constexpr int kConsumerWarps = Layout::kGroups * kGroupWarps;
    shared.job_ring.init(1, kConsumerWarps);
    shared.k_ring.init(1, kConsumerWarps);
    shared.v_ring.init(1, kConsumerWarps);
    shared.v_to_clean.init(1);
    for (auto& job : shared.jobs) job = {ForwardJob::Kind::kPause};
    publish_shared();
  }
  __syncthreads();

  const int warp = uniform(threadIdx.x / kWarpSize);
  if (warp < kGroupWarps) {
    if (!Layout::kDecode) cutlass::arch::warpgroup_reg_dealloc<kProducerRegisters>();
    if (warp == 0) {
      ForwardProducer<Layout>(arguments, shared).run();
    } else if (!Layout::kDecode) {
      fill_empty_blocks<Layout>(arguments, (warp - 1) * gridDim.x + blockIdx.x,
                                (kGroupWarps - 1) * gridDim.x);
    }
  } else {
    if (!Layout::kDecode) cutlass::arch::warpgroup_reg_alloc<kConsumerRegisters>();
    ForwardConsumer<Layout>(arguments, shared, warp - kGroupWarps).run();
  }
}

template <class Layout>
void launch_forward_kernel(Session& session, const ForwardArguments& arguments) {
  const int64_t blocks =
      std::min<int64_t>(arguments.schedule.grid.count(), session.multiprocessors());
  launch(session, forward_kernel<Layout>,
         {blocks, Layout::kThreads, sizeof(typename Layout::Shared)}, arguments);
}

}  // namespace maskfuse::cuda::sm90
