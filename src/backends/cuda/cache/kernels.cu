#include "backends/cuda/cache/kernels.h"
#include "backends/cuda/runtime/elements.cuh"
#include "backends/cuda/runtime/launch.cuh"

namespace maskfuse::cuda::cache {
namespace {

constexpr int kThreads = 128;

struct alignas(16) Chunk {
  uint64_t low;
  uint64_t high;
};

struct Transfers {
  Transfer pair[2];
};

/// A thread block copies one head of one run. The arrays count in elements of type Unit.
template <class Unit>
__global__ void copy_run(const Transfers transfers, const TokenRun* runs, int32_t heads) {
  const TokenRun run = runs[blockIdx.x / heads];
  const int64_t head = blockIdx.x % heads;
  for (const Transfer& transfer : transfers.pair) {
    if (transfer.to.data == nullptr) continue;
    const int64_t units = transfer.to.shape[3];
    for (int64_t n = threadIdx.x; n < run.count * units; n += kThreads) {
      const int64_t row = n / units;
      *address_of<Unit>(transfer.to, run.to.slab, head, run.to.row + row, n % units) =
          *address_of<const Unit>(transfer.from, run.from.slab, head, run.from.row + row,
                                  n % units);
    }
  }
}

/// Counts the array in chunks, if its rows consist of whole, aligned ones.
template <class Void>
bool to_chunks(BasicView<Void>& array) {
  const int64_t each = sizeof(Chunk) / size_of(array.dtype);
  bool fits = array.strides[3] == 1 && array.shape[3] % each == 0 &&
              reinterpret_cast<uintptr_t>(array.data) % sizeof(Chunk) == 0;
  array.shape[3] /= each;
  for (int axis = 0; axis < 3; ++axis) {
    fits = fits && array.strides[axis] % each == 0;
    array.strides[axis] /= each;
  }
  return fits;
}

__device__ bool is_stalled(const Stepper::Progress& progress) {
  return progress.room < 0 || progress.stalled != 0;
}

__global__ void advance_lengths(const Ledger ledger, int32_t rows, TokenRun* runs) {
  const Stepper::Progress before = *ledger.progress;
  const bool stalls = is_stalled(before) || before.tokens + rows > before.room;
  for (int64_t n = threadIdx.x; n < int64_t{ledger.batch} * rows; n += kThreads) {
    const int64_t sample = n / rows;
    runs[n] = {};
    if (stalls) continue;
    const int64_t slot = ledger.lengths[sample] + before.tokens + n % rows;
    const int32_t page = ledger.pages[sample * ledger.pages_each + slot / ledger.page_size];
    runs[n] = {{sample, n % rows}, {page, slot % ledger.page_size}, 1};
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (stalls) {
    ledger.progress->stalled = 1;
  } else {
    *ledger.progress = {before.room, before.tokens + rows, rows, 0};
  }
}

__global__ void look_up_row(const Ledger ledger, const PlanView by_position,
                            const RowsToFill target) {
  const int64_t number = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const auto [sample, head, query] = row_at(number, {ledger.batch, target.heads, target.queries});
  if (sample >= ledger.batch) return;
  Row row = {static_cast<uint32_t>(number) * target.most_spans, 0};
  if (!is_stalled(*ledger.progress)) {
    const int32_t length = ledger.lengths[sample] + ledger.progress->tokens;
    const Row source = by_position.row(sample, head, length + query);
    for (uint32_t n = 0; n < source.count; ++n) {
      const Span span = by_position.spans[source.first + n].within(0, length);
      if (span.begin < span.end) target.spans[row.first + row.count++] = span;
    }
  }
  target.rows[number] = row;
}

template <class Real>
__global__ void spoil_row(const Ledger ledger, const View result) {
  const auto [sample, head, row] = row_at(warp_number(), result.shape);
  if (!is_stalled(*ledger.progress) || sample >= result.shape[0]) return;
  for (int64_t column = lane(); column < result.shape[3]; column += kWarpSize) {
    put(kInfinity<Real> * 0, result, sample, head, row, column);
  }
}

}  // namespace

void copy_runs(const Session& session, const std::array<Transfer, 2>& transfers,
               std::span<const TokenRun> runs) {
  const Transfers given = {{transfers[0], transfers[1]}};
  const ConstView& model = transfers[0].from;
  const auto heads = static_cast<int32_t>(model.shape[1]);
  const auto copy = [&]<class Unit>(Unit, const Transfers& arrays) {
    launch(session, copy_run<Unit>, {std::ssize(runs) * heads, kThreads}, arrays, runs.data(),
           heads);
  };
  Transfers chunked = given;
  const auto fits = [](Transfer& t) {
    return t.to.data == nullptr || (to_chunks(t.from) && to_chunks(t.to));
  };
  if (fits(chunked.pair[0]) && fits(chunked.pair[1])) return copy(Chunk(), chunked);
  for (const Transfer& transfer : transfers) {
    if (transfer.to.data == nullptr) continue;
    const int64_t size = size_of(transfer.to.dtype);
    if (size == 2) copy(uint16_t(), {{transfer}});
    if (size == 4) copy(uint32_t(), {{transfer}});
    if (size == 8) copy(uint64_t(), {{transfer}});
  }
}

void advance(const Session& session, const Ledger& ledger, int32_t rows, TokenRun* runs) {
  launch(session, advance_lengths, {1, kThreads}, ledger, rows, runs);
}

void look_up_rows(const Session& session, const Ledger& ledger, const PlanView& by_position,
                  const RowsToFill& target) {
  const int64_t rows = int64_t{ledger.batch} * target.heads * target.queries;
  launch(session, look_up_row, {ceil_div<int64_t>(rows, kThreads), kThreads}, ledger, by_position,
         target);
}

void spoil_if_stalled(const Session& session, const Ledger& ledger, const View& result) {
  launch(session, result.dtype == DType::kFloat64 ? spoil_row<double> : spoil_row<float>,
         warps(row_count(result.shape)), ledger, result);
}

}  // namespace maskfuse::cuda::cache
