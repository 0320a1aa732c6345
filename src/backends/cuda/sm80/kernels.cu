// All of the family's kernels. They are one unit because nvcc spends long on CuTe's headers.
#include "backends/cuda/mma/join.cuh"
#include "backends/cuda/sm80/backward.cuh"
#include "backends/cuda/sm80/forward.cuh"

namespace maskfuse::cuda::sm80 {
namespace {

constexpr int kSmallBlock = 256;

__device__ std::byte* shared_memory() {
  extern __shared__ __align__(128) std::byte bytes[];
  return bytes;
}

template <class T, int kShape>
__global__ void __launch_bounds__(kForwardShapes[kShape].most_warps* kWarpSize,
                                  kForwardShapes[kShape].blocks)
    attend_in_warps(const __grid_constant__ ForwardArguments arguments, uint32_t slabs) {
  Attender<T, kShape>(arguments, slabs, shared_memory()).run();
}

template <class T, int kShape>
__global__ void __launch_bounds__(kBackwardShapes[kShape].warps() * kWarpSize, 1)
    differentiate_in_warps(const __grid_constant__ BackwardArguments arguments) {
  Differentiator<T, kShape>(arguments, shared_memory()).run();
}

__device__ int64_t thread_number() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
Grid threads(int64_t count) { return {ceil_div<int64_t>(count, kSmallBlock), kSmallBlock}; }

Extents entries_of(const Call& call) {
  return {call.q.shape[0], call.heads, round_up(call.queries, kTileKeys)};
}

__global__ void number_queries(const __grid_constant__ BackwardArguments arguments, Extents entries,
                               ConstView lses, ConstView baselines) {
  const Call& call = arguments.call;
  const auto [sample, head, query] = row_at(thread_number(), entries);
  if (sample >= entries[0]) return;
  QueryNumbers numbers = {.peak = kInfinity<float>};
  if (query < call.queries) {
    const float lse = *address_of<const float>(lses, sample, head, query);
    if (lse != -kInfinity<float>) {
      // A log-sum-exp that equals the sink does not tell whether the row is empty.
      const bool unknown =
          is_too_large(lse, call.q.dtype) || lse == sink_of<float>(call.scoring.sinks, head);
      numbers = {lse / arguments.units.unit, unknown ? QueryNumbers::kUnknown : 1.0F,
                 *address_of<const float>(baselines, sample, head, query),
                 call.scoring.dropout.active() ? call.dropout_stream(sample, head, query) : 0};
    }
  }
  arguments.numbers[thread_number()] = numbers;
}

/// A warp scales and rounds the sums of 16 rows of d q.
template <class T>
__global__ void round_query_sums(const __grid_constant__ BackwardArguments arguments,
                                 Extents entries, View d_q) {
  const int64_t entry = warp_number() * kWarpRows;
  const RowIndex first = row_at(entry, entries);
  if (first.sample >= entries[0]) return;
  const auto channels = static_cast<int>(d_q.shape[3]);
  for (int channel = 0; channel < channels; channel += kGroup) {
    const float* const own = query_sums_of(arguments, entry, channel / kGroup);
    Accumulator<kGroup> sums;
    sums.for_each([&](float& sum, int i) { sum = own[i * kWarpSize]; });
    unrolled<2>([&](int half) {
      const int32_t query = first.row + row_of(lane(), half);
      if (query >= d_q.shape[2]) return;
      store_row(address_of<T>(d_q, first.sample, first.head, query) + channel, channels - channel,
                sums, half, static_cast<float>(arguments.call.scoring.scale));
    });
  }
}

__global__ void fold_axis(ConstView from, int64_t count, int64_t stride, View to) {
  const auto [sample, head, row] = row_at(thread_number() / to.shape[3], to.shape);
  const int64_t column = thread_number() % to.shape[3];
  if (sample >= to.shape[0]) return;
  const float* const terms = address_of<const float>(from, sample, head, row, column);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += terms[i * stride];
  *address_of<float>(to, sample, head, row, column) = static_cast<float>(sum);
}

template <class Body>
void with_type(DType dtype, const Body& body) {
  if (dtype == DType::kBFloat16) return body(cutlass::bfloat16_t());
  if (dtype == DType::kFloat16) return body(cutlass::half_t());
  body(float());
}

/// Calls body<T, index>() for the dtype, and the index of `shape` in kShapes.
template <const auto& kShapes, int kIndex = 0, class Shape, class Body>
void with_shape(DType dtype, const Shape& shape, const Body& body) {
  if constexpr (kIndex < kShapes.size()) {
    if (shape != kShapes[kIndex]) return with_shape<kShapes, kIndex + 1>(dtype, shape, body);
    with_type(dtype, [&]<class T>(T) {
      if constexpr (sizeof(T) == kShapes[kIndex].element_bytes) {
        body.template operator()<T, kIndex>();
      }
    });
  }
}

Grid grid_of(int64_t blocks, const Footprint& footprint) {
  return {blocks, footprint.warps * kWarpSize, footprint.shared_bytes};
}

}  // namespace

void launch_forward(Session& session, const ForwardShape& shape, const Footprint& footprint,
                    const ForwardArguments& arguments) {
  const int64_t slabs =
      std::max<int64_t>(1, ceil_div<int64_t>(arguments.call.v.shape[3], shape.channels));
  const Grid grid = grid_of(arguments.schedule.grid.count() * slabs, footprint);
  with_shape<kForwardShapes>(arguments.call.q.dtype, shape, [&]<class T, int kShape>() {
    launch(session, attend_in_warps<T, kShape>, grid, arguments, static_cast<uint32_t>(slabs));
  });
}

void launch_join(Session& session, const ForwardArguments& arguments, const View& out) {
  with_type(out.dtype, [&]<class T>(T) {
    join<T>(session, {arguments.out, arguments.split, arguments.call.scoring.sinks,
                      arguments.units.unit, arguments.units.gain, out, arguments.lse});
  });
}

void launch_begin_backward(Session& session, const BackwardArguments& arguments,
                           const ConstView& lse, const RowTerms& terms) {
  const Extents entries = entries_of(arguments.call);
  launch(session, number_queries, threads(row_count(entries)), arguments, entries, lse,
         ConstView(terms.baselines));
}

void launch_backward(Session& session, const BackwardShape& shape, const Footprint& footprint,
                     const BackwardArguments& arguments, int64_t blocks) {
  with_shape<kBackwardShapes>(arguments.call.q.dtype, shape, [&]<class T, int kShape>() {
    launch(session, differentiate_in_warps<T, kShape>, grid_of(blocks, footprint), arguments);
  });
}

void launch_end_backward(Session& session, const BackwardArguments& arguments, const View& d_q) {
  const Extents entries = entries_of(arguments.call);
  with_type(d_q.dtype, [&]<class T>(T) {
    launch(session, round_query_sums<T>, warps(row_count(entries) / kWarpRows), arguments, entries,
           d_q);
  });
}

void launch_fold(Session& session, const ConstView& from, int axis, const View& to) {
  launch(session, fold_axis, threads(row_count(to.shape) * to.shape[3]), from, from.shape[axis],
         from.strides[axis], to);
}

}  // namespace maskfuse::cuda::sm80
