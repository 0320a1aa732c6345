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
  const auto [sample, head, row] = row_at(warp_number(), to.shape);
  if (sample >= to.shape[0]) return;
  for (int64_t column = lane(); column < to.shape[3]; column += kWarpSize) {
    put(column < from.shape[3] ? get<float>(from, sample, head, row, column) : 0.0F, to, sample,
        head, row, column);
  }
}

}  // namespace

void fill_zero(Session& session, const View& array) {
  with_real(array.dtype, [&]<class Real>(Real) {
    launch(session, zero_row<Real>, warps(row_count(array.shape)), array);
  });
}

View scratch_array(Session& session, const Extents& shape, DType dtype) {
  View array = view(static_cast<float*>(nullptr), {shape[0], shape[1], shape[2], shape[3]},
                    {session.queue().device});
  array.data = session.scratch<std::byte>(row_count(shape) * shape[3] * size_of(dtype));
  array.dtype = dtype;
  return array;
}

void copy(Session& session, const ConstView& from, const View& to) {
  launch(session, copy_row, warps(row_count(to.shape)), from, to);
}

}  // namespace maskfuse::cuda::plain
