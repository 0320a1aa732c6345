#include "backends/cuda/planning/scan.h"
#include "backends/cuda/runtime/elements.cuh"
#include "backends/cuda/runtime/launch.cuh"
#include "mask/bit_pool.h"

namespace maskfuse::cuda {
namespace {

// A lane reads this many bools at a time, and writes their bits as a part of a word.
using Piece = uint16_t;
constexpr int32_t kPieceKeys = 16;

/// Bit i says whether byte i is not zero.
__device__ uint32_t flags_of(uint32_t bytes) { return (__vsetne4(bytes, 0) * 0x01020408U) >> 24; }

__device__ uint32_t flags_of(const uint4& bytes) {
  return flags_of(bytes.x) | flags_of(bytes.y) << 4 | flags_of(bytes.z) << 8 |
         flags_of(bytes.w) << 12;
}

__global__ void scan_row(ConstView array, Row* rows, Span* spans, Word* pool) {
  const int64_t number = warp_number();
  const auto [sample, head, query] = row_at(number, array.shape);
  if (sample >= array.shape[0]) return;
  const auto* const bytes = address_of<const uint8_t>(array, sample, head, query);
  const auto keys = static_cast<int32_t>(array.shape[3]);
  const int64_t origin = number * Scan::words_per_row(keys);

  int32_t begin = keys;
  int32_t end = 0;
  int32_t count = 0;
  const auto record = [&](int32_t first, uint32_t flags) {
    reinterpret_cast<Piece*>(pool + origin)[first / kPieceKeys] = static_cast<Piece>(flags);
    if (flags == 0) return;
    begin = min(begin, first + __ffs(flags) - 1);
    end = first + 32 - __clz(flags);
    count += __popc(flags);
  };

  constexpr int32_t kStep = kWarpSize * kPieceKeys;
  constexpr int kLoadsInFlight = 4;
  int32_t first = lane() * kPieceKeys;
  if (array.strides[3] == 1 && reinterpret_cast<uintptr_t>(bytes) % sizeof(uint4) == 0) {
    const auto piece = [&](int32_t key) {
      return __ldg(reinterpret_cast<const uint4*>(bytes + key));
    };
    while (first + (kLoadsInFlight - 1) * kStep + kPieceKeys <= keys) {
      uint4 loaded[kLoadsInFlight];
      for (int i = 0; i < kLoadsInFlight; ++i) loaded[i] = piece(first + i * kStep);
      for (int i = 0; i < kLoadsInFlight; ++i, first += kStep) record(first, flags_of(loaded[i]));
    }
    for (; first + kPieceKeys <= keys; first += kStep) record(first, flags_of(piece(first)));
  }
  for (; first < round_up(keys, kWordBits); first += kStep) {
    uint32_t flags = 0;
    for (int32_t bit = 0; bit < min(kPieceKeys, keys - first); ++bit) {
      flags |= (bytes[(first + bit) * array.strides[3]] != 0 ? 1U : 0U) << bit;
    }
    record(first, flags);
  }

  begin = __reduce_min_sync(kWholeWarp, begin);
  end = __reduce_max_sync(kWholeWarp, end);
  count = __reduce_add_sync(kWholeWarp, count);
  if (lane() != 0) return;
  rows[number] = {static_cast<uint32_t>(number), count > 0 ? 1U : 0U};
  spans[number] = {begin, end, count == end - begin ? Span::kSolid : origin};
}

}  // namespace

Scan scan_rows(Session& session, const ConstView& array) {
  const auto [batch, heads, queries, keys] = array.shape;
  const int64_t count = row_count(array.shape);
  const int64_t words = Scan::words_per_row(keys);
  const int64_t row_bytes = sizeof(Span) + sizeof(Row) + words * sizeof(Word);
  check_plan_bytes(static_cast<double>(count) * static_cast<double>(row_bytes));

  auto memory = session.allocate(count * row_bytes);
  auto* const spans = static_cast<Span*>(memory.get());
  auto* const pool = reinterpret_cast<Word*>(spans + count);
  auto* const rows = reinterpret_cast<Row*>(pool + count * words);
  launch(session, scan_row, warps(count), array, rows, spans, pool);
  return {.shape = array.shape,
          .plan = {.rows = rows,
                   .spans = spans,
                   .pool = pool,
                   .sample_stride = batch > 1 ? heads * queries : 0,
                   .head_stride = heads > 1 ? queries : 0,
                   .query_stride = queries > 1 ? 1 : 0},
          .queue = session.queue(),
          .memory = std::move(memory)};
}

}  // namespace maskfuse::cuda
