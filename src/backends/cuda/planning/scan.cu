// The kernels that write a plan's rows.
#include "backends/cuda/planning/row_writer.cuh"

namespace maskfuse::cuda {
namespace {

constexpr int32_t kPieceKeys = RowWriter::kPieceKeys;
constexpr int kRowThreads = 256;  // Of a kernel that has one for each row.

/// Bit i says whether byte i is not zero.
__device__ uint32_t flags_of(uint32_t bytes) { return (__vsetne4(bytes, 0) * 0x01020408U) >> 24; }

__device__ uint32_t flags_of(const uint4& bytes) {
  return flags_of(bytes.x) | flags_of(bytes.y) << 4 | flags_of(bytes.z) << 8 |
         flags_of(bytes.w) << 12;
}

__global__ void scan_row(const __grid_constant__ Target target, ConstView array) {
  RowWriter row(target);
  if (!row.has_row()) return;
  const auto [sample, head, query] = row.index;
  const auto* const bytes = address_of<const uint8_t>(array, sample, head, query);
  const int32_t keys = row.keys;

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
      for (int i = 0; i < kLoadsInFlight; ++i, first += kStep) row.add(first, flags_of(loaded[i]));
    }
    for (; first + kPieceKeys <= keys; first += kStep) row.add(first, flags_of(piece(first)));
  }
  for (; first < row.padded_keys(); first += kStep) {
    uint32_t flags = 0;
    for (int32_t bit = 0; bit < min(kPieceKeys, keys - first); ++bit) {
      flags |= (bytes[(first + bit) * array.strides[3]] != 0 ? 1U : 0U) << bit;
    }
    row.add(first, flags);
  }
  row.finish();
}

/// The second look at a row finds it in the cache.
template <class T, class Real>
__global__ void scan_bias_row(const __grid_constant__ Target target, ConstView array,
                              ConstView gap) {
  RowWriter row(target);
  if (!row.has_row()) return;
  const auto [sample, head, query] = row.index;
  const T* const entries = address_of<const T>(array, sample, head, query);

  // Calls body(first key of the warp, the lane's entry), with several loads in flight.
  const auto for_each_entry = [&](const auto& body) {
    constexpr int kLoadsInFlight = 8;
    for (int32_t first = 0; first < row.padded_keys(); first += kLoadsInFlight * kWarpSize) {
      Real loaded[kLoadsInFlight];
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const int32_t key = first + i * kWarpSize + lane();
        loaded[i] =
            key < row.keys ? static_cast<Real>(entries[key * array.strides[3]]) : -kInfinity<Real>;
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) body(first + i * kWarpSize, loaded[i]);
    }
  };

  Real least = -kInfinity<Real>;
  if (gap.data != nullptr) {
    for_each_entry([&](int32_t, Real entry) { least = entry > least ? entry : least; });
    least = max_across<kWarpSize>(least) - get<Real>(gap, 0);
  }
  for_each_entry([&](int32_t first, Real entry) {
    const uint32_t shown = __ballot_sync(kWholeWarp, entry != -kInfinity<Real> && !(entry < least));
    if (first >= row.padded_keys() || lane() % kPieceKeys != 0) return;
    row.add(first + lane(), static_cast<RowWriter::Piece>(shown >> lane()));
  });
  row.finish();
}

__global__ void join_row(const __grid_constant__ Target target, BitOp op, PlanView left,
                         PlanView right) {
  RowWriter row(target);
  if (!row.has_row()) return;
  const auto [sample, head, query] = row.index;
  const Row left_row = left.row(sample, head, query);
  const Row right_row = right.row(sample, head, query);
  for (int32_t w = lane(); w * kWordBits < row.keys; w += kWarpSize) {
    const Word a = left.word(left_row, w);
    const Word b = right.word(right_row, w);
    const Word bits = op == BitOp::kAnd  ? a & b
                      : op == BitOp::kOr ? a | b
                                         : ~a & range_word(0, row.keys, w);
    for (int32_t bit = 0; bit < kWordBits; bit += kPieceKeys) {
      row.add(w * kWordBits + bit, static_cast<RowWriter::Piece>(bits >> bit));
    }
  }
  row.finish();
}

__device__ int64_t thread_number() { return int64_t{blockIdx.x} * kRowThreads + threadIdx.x; }
Grid threads(int64_t count) { return {ceil_div<int64_t>(count, kRowThreads), kRowThreads}; }

__global__ void clip_row(const __grid_constant__ Target target, int32_t most_spans, PlanView solid,
                         PlanView other) {
  const auto [sample, head, query] = row_at(thread_number(), target.shape);
  if (sample >= target.shape[0]) return;
  const Row outer = solid.row(sample, head, query);
  const Row inner = other.row(sample, head, query);
  Row row = {static_cast<uint32_t>(thread_number() * most_spans), 0};
  for (uint32_t i = outer.first; i < outer.first + outer.count; ++i) {
    for (uint32_t j = inner.first; j < inner.first + inner.count; ++j) {
      const Span both = other.spans[j].within(solid.spans[i].begin, solid.spans[i].end);
      if (both.begin < both.end) target.spans[row.first + row.count++] = both;
    }
  }
  target.rows[thread_number()] = row;
}

__global__ void write_row(OutlineView outline, int64_t count, Row* rows, Span* spans) {
  if (thread_number() < count) outline.write_row(thread_number(), rows, spans);
}

Extents broadcast(Extents shape, const Extents& other) {
  for (int axis = 0; axis < kMaxRank; ++axis)
    shape[axis] = shape[axis] == 1 ? other[axis] : shape[axis];
  return shape;
}

}  // namespace

Scan scan_rows(Session& session, const ConstView& array) {
  return scan_with(session, scan_row, array.shape, array);
}

Scan scan_bias_rows(Session& session, const ConstView& array, const ConstView& gap) {
  auto* kernel = scan_bias_row<double, double>;
  if (array.dtype == DType::kFloat32) kernel = scan_bias_row<float, float>;
  if (array.dtype == DType::kFloat16) kernel = scan_bias_row<__half, float>;
  if (array.dtype == DType::kBFloat16) kernel = scan_bias_row<__nv_bfloat16, float>;
  return scan_with(session, kernel, array.shape, array, gap);
}

Scan join_bits(Session& session, BitOp op, const Scan& left, const Scan& right) {
  return scan_with(session, join_row, broadcast(left.shape, right.shape), op, left.plan,
                   right.plan);
}

Scan clip(Session& session, const Scan& solid, const Scan& other) {
  const int32_t most_spans = solid.most_spans + other.most_spans - 1;
  Scan scan = make_scan(session, broadcast(solid.shape, other.shape), most_spans, 0,
                        [&](const Target& target) {
                          launch(session, clip_row, threads(row_count(target.shape)), target,
                                 most_spans, solid.plan, other.plan);
                        });
  scan.plan.pool = other.plan.pool;
  scan.memory =
      std::make_shared<std::array<std::shared_ptr<void>, 2>>(std::array{scan.memory, other.memory});
  return scan;
}

void write_rows(const Session& session, const OutlineView& outline, int64_t count, Row* rows,
                Span* spans) {
  launch(session, write_row, threads(count), outline, count, rows, spans);
}

}  // namespace maskfuse::cuda
