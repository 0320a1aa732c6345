#pragma once

#include "backends/cuda/planning/scan.h"
#include "backends/cuda/runtime/elements.cuh"
#include "backends/cuda/runtime/launch.cuh"

namespace maskfuse::cuda {

/// The arrays of a `Scan`, for the kernel that fills them.
struct Target {
  Extents shape;
  Row* rows;
  Span* spans;
  Word* pool;
};

/// A scan whose rows have room for `most_spans` and `words`. `fill(target)` queues the kernel.
template <class Fill>
Scan make_scan(Session& session, const Extents& shape, int32_t most_spans, int64_t words,
               const Fill& fill) {
  const int64_t count = row_count(shape);
  const int64_t row_bytes = most_spans * sizeof(Span) + words * sizeof(Word) + sizeof(Row);
  check_plan_bytes(static_cast<double>(count) * static_cast<double>(row_bytes));
  auto memory = session.allocate(count * row_bytes);
  auto* const spans = static_cast<Span*>(memory.get());
  auto* const pool = reinterpret_cast<Word*>(spans + count * most_spans);
  auto* const rows = reinterpret_cast<Row*>(pool + count * words);
  fill(Target{shape, rows, spans, pool});
  return {shape, PlanView::of(rows, spans, pool, shape[0], shape[1], shape[2]), session.queue(),
          std::move(memory), most_spans};
}

/// The same with a bit for each pair, from a kernel that has a warp and a `RowWriter` for each row.
template <class Kernel, class... Arguments>
Scan scan_with(Session& session, Kernel* kernel, const Extents& shape,
               const Arguments&... arguments) {
  return make_scan(session, shape, 1, Scan::words_per_row(shape[3]), [&](const Target& target) {
    launch(session, kernel, warps(row_count(shape)), target, arguments...);
  });
}

/// A warp writes the bits of one row, and then the span that holds them.
class RowWriter {
 public:
  using Piece = uint16_t;
  static constexpr int32_t kPieceKeys = 16;

  const RowIndex index;
  const int32_t keys;

  __device__ explicit RowWriter(const Target& target)
      : index(row_at(warp_number(), target.shape)),
        keys(static_cast<int32_t>(target.shape[3])),
        target_(target),
        origin_(warp_number() * Scan::words_per_row(keys)) {}

  __device__ bool has_row() const { return index.sample < target_.shape[0]; }
  __device__ int32_t padded_keys() const { return round_up(keys, kWordBits); }

  /// The bits of kPieceKeys keys from `first` on. Each lane goes from left to right.
  __device__ void add(int32_t first, uint32_t flags) {
    reinterpret_cast<Piece*>(target_.pool + origin_)[first / kPieceKeys] =
        static_cast<Piece>(flags);
    if (flags == 0) return;
    begin_ = min(begin_, first + __ffs(flags) - 1);
    end_ = first + 32 - __clz(flags);
    count_ += __popc(flags);
  }

  __device__ void finish() const {
    const int32_t begin = __reduce_min_sync(kWholeWarp, begin_);
    const int32_t end = __reduce_max_sync(kWholeWarp, end_);
    const int32_t count = __reduce_add_sync(kWholeWarp, count_);
    if (lane() != 0) return;
    const int64_t number = warp_number();
    target_.rows[number] = {static_cast<uint32_t>(number), count > 0 ? 1U : 0U};
    target_.spans[number] = {begin, end, count == end - begin ? Span::kSolid : origin_};
  }

 private:
  const Target& target_;
  int64_t origin_;
  int32_t begin_ = keys;
  int32_t end_ = 0;
  int32_t count_ = 0;
};

}  // namespace maskfuse::cuda
