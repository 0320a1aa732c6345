// The forward kernels that are on trial. They are built for bfloat16 alone.
#include "backends/cuda/sm90/forward_kernel.cuh"

namespace maskfuse::cuda::sm90 {
namespace {

template <int kChannels, bool kOptions, int kValues = kChannels>
constexpr auto kLaunch = launch_forward_kernel<
    ForwardLayout<cutlass::bfloat16_t, kChannels, kOptions, false, kValues, true>>;

}  // namespace

void launch_trial(Session& session, const Variant& variant, const ForwardArguments& arguments) {
  auto* launch = variant.options ? kLaunch<128, true> : kLaunch<128, false>;
  if (variant.channels == 64) launch = kLaunch<64, true>;
  if (variant.channels == 96) launch = kLaunch<96, false>;
  if (variant.channels == 192) launch = kLaunch<192, false, 128>;
  if (variant.channels == 256) launch = kLaunch<256, false>;
  launch(session, arguments);
}

}  // namespace maskfuse::cuda::sm90
