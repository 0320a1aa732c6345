#include "backends/cuda/sm80/arrays.h"

#include "backends/cuda/plain/plain.h"

namespace maskfuse::cuda::sm80 {
namespace {

/// Whether each row is contiguous, and whole aligned runs of `run` elements.
bool has_runs_of(const ConstView& array, int64_t run) {
  for (int axis = 0; axis < 3; ++axis) {
    if (array.shape[axis] > 1 && array.strides[axis] % run != 0) return false;
  }
  return array.strides[3] == 1 && array.shape[3] % run == 0 &&
         reinterpret_cast<uintptr_t>(array.data) % (run * size_of(array.dtype)) == 0;
}

/// Scratch memory for the array, with its rows padded to such runs.
View room_for(Session& session, const ConstView& array, int64_t run, DType dtype) {
  Extents shape = array.shape;
  shape[3] = round_up(shape[3], run);
  return plain::scratch_array(session, shape, dtype);
}

int64_t per_chunk(DType dtype) { return kChunkBytes / size_of(dtype); }

}  // namespace

ConstView readable(Session& session, const ConstView& array) {
  if (has_runs_of(array, per_chunk(array.dtype))) return array;
  const View copy = room_for(session, array, per_chunk(array.dtype), array.dtype);
  plain::copy(session, array, copy);
  return copy;
}

ConstView readable_bias(Session& session, ConstView bias, DType dtype) {
  if (bias.dtype != dtype) dtype = DType::kFloat32;
  if (bias.dtype == dtype && has_runs_of(bias, 2)) return bias;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (bias.strides[axis] == 0) bias.shape[axis] = axis < 3 ? 1 : kTileKeys;
  }
  View copy = room_for(session, bias, 2, dtype);
  plain::copy(session, bias, copy);
  for (int axis = 0; axis < 3; ++axis) {
    if (copy.shape[axis] == 1) copy.strides[axis] = 0;
  }
  return copy;
}

View writable(Session& session, const View& result) {
  const int64_t run = per_chunk(result.dtype);
  return has_runs_of(result, run) ? result : room_for(session, result, run, result.dtype);
}

void deliver(Session& session, const View& written, const View& result) {
  if (written.data != result.data) plain::copy(session, written, result);
}

void prepare_bias_sums(Session& session, const View& d_bias, const BackwardShape& shape,
                       BackwardArguments& arguments) {
  const Call& call = arguments.call;
  const Extents scores = {call.q.shape[0], call.heads, call.queries, call.keys};
  View& sums = arguments.bias_sums = d_bias;
  // On an axis that the bias lacks, the sums keep a tile's worth. So no two threads of a block add
  // to one number, and blocks that do are those that take turns.
  if (d_bias.shape[2] < call.queries) {
    sums =
        plain::scratch_array(session, {scores[0], scores[1], shape.queries, scores[3]}, sums.dtype);
    arguments.query_mask = shape.queries - 1;
  } else if (d_bias.shape[3] < call.keys) {
    sums = plain::scratch_array(session, {scores[0], scores[1], scores[2], shape.keys}, sums.dtype);
    arguments.key_mask = shape.keys - 1;
  } else if (!has_runs_of(d_bias, 1)) {
    sums = plain::scratch_array(session, d_bias.shape, sums.dtype);
  }
  plain::fill_zero(session, sums);
  for (int axis = 0; axis < 2; ++axis) {
    if (sums.shape[axis] == 1) sums.strides[axis] = 0;
  }
}

void deliver_bias_sums(Session& session, View sums, const View& d_bias) {
  for (const int axis : {2, 1, 0, 3}) {
    if (sums.shape[axis] == d_bias.shape[axis]) continue;
    Extents shape = sums.shape;
    shape[axis] = 1;
    const View folded = plain::scratch_array(session, shape, sums.dtype);
    launch_fold(session, sums, axis, folded);
    sums = folded;
  }
  deliver(session, sums, d_bias);
}

}  // namespace maskfuse::cuda::sm80
