#include "backends/cuda/sm90/forward_kernel.cuh"
#include "backends/cuda/sm90/variants.cuh"

namespace maskfuse::cuda::sm90 {

void launch_forward(Session& session, const Variant& variant, const ForwardArguments& arguments) {
  with_types(variant, [&]<class T, int kChannels>() {
    if (variant.options) {
      launch_forward_kernel<ForwardLayout<T, kChannels, true, false>>(session, arguments);
    } else {
      launch_forward_kernel<ForwardLayout<T, kChannels, false, false>>(session, arguments);
    }
  });
}

}  // namespace maskfuse::cuda::sm90
