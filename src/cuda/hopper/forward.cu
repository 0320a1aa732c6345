#include "cuda/hopper/forward_kernel.cuh"
#include "cuda/hopper/variants.cuh"

namespace maskfuse::cuda::hopper {

void launch_forward(Session& session, const Variant& variant, const ForwardArguments& arguments) {
  with_types(variant, [&]<class T, int kChannels>() {
    if (variant.options) {
      launch_forward_kernel<ForwardLayout<T, kChannels, true, false>>(session, arguments);
    } else {
      launch_forward_kernel<ForwardLayout<T, kChannels, false, false>>(session, arguments);
    }
  });
}

}  // namespace maskfuse::cuda::hopper
