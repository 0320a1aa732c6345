#pragma once

#include <cutlass/numeric_types.h>

#include "backends/cuda/sm90/arguments.h"

namespace maskfuse::cuda::sm90 {

/// Calls body<T, kChannels>() for the variant's element type and head size.
template <class Body>
void with_types(const Variant& variant, const Body& body) {
  const auto with_channels = [&]<class T>(T) {
    if (variant.channels == 64) return body.template operator()<T, 64>();
    body.template operator()<T, 128>();
  };
  if (variant.dtype == DType::kBFloat16) return with_channels(cutlass::bfloat16_t());
  with_channels(cutlass::half_t());
}

}  // namespace maskfuse::cuda::sm90
