#include "backends/cuda/mma/join.cuh"
#include "backends/cuda/sm90/forward_kernel.cuh"
#include "backends/cuda/sm90/variants.cuh"

namespace maskfuse::cuda::sm90 {

void launch_decode(Session& session, const Variant& variant, const ForwardArguments& arguments,
                   const View& out) {
  const Call& call = arguments.call;
  with_types(variant, [&]<class T, int kChannels>() {
    launch_forward_kernel<ForwardLayout<T, kChannels, true, true>>(session, arguments);
    join<T>(session, {arguments.out, arguments.split, call.scoring.sinks, arguments.units.unit,
                      static_cast<float>(call.scoring.dropout.gain), out, arguments.lse});
  });
}

}  // namespace maskfuse::cuda::sm90
