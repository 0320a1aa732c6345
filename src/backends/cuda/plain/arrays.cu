#include "backends/cuda/plain/patch.cuh"
#include "backends/cuda/plain/plain.h"

namespace maskfuse::cuda::plain {
namespace {

template <class Real>
__global__ void zero_row(View array) {
  const auto [sample, head, row] = row_at(warp_number(), array.shape);
  if (sample >= array.shape[0]) return;
  for (int64_t column = lane(); column < array.shape[3]; column += kWarpSize) {
    put(Real{0}, array, sample, head, row, column);
  }
}

__global__ void copy_row(ConstView from, View to) {
  const auto [sample, head, row] = row_at(warp_number(), from.shape);
  if (sample >= from.shape[0]) return;
  for (int64_t column = lane(); column < from.shape[3]; column += kWarpSize) {
    *address_of<uint16_t>(to, sample, head, row, column) =
        *address_of<const uint16_t>(from, sample, head, row, column);
  }
}

}  // namespace

void fill_zero(Session& session, const View& array) {
  with_real(array.dtype, [&]<class Real>(Real) {
    launch(session, zero_row<Real>, warps(row_count(array.shape)), array);
  });
}

ConstView contiguous(Session& session, const ConstView& array) {
  const auto [batch, heads, length, channels] = array.shape;
  View copy = view(session.scratch<Float16>(row_count(array.shape) * channels),
                   {batch, heads, length, channels}, array.device);
  copy.dtype = array.dtype;
  launch(session, copy_row, warps(row_count(array.shape)), array, copy);
  return copy;
}

}  // namespace maskfuse::cuda::plain
