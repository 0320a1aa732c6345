// What strip_list.cc does on the host, for a plan that is only on the device.
#include "backends/cuda/planning/scan.h"
#include "backends/cuda/runtime/launch.cuh"

namespace maskfuse::cuda {
namespace {

constexpr int kWarps = 16;
constexpr int kTilesAtOnce = 256;
constexpr int kMaxTileWords = 2;

struct Survey {
  PlanView plan;
  Tiling tiling;
  int32_t heads;
  int32_t queries;
  int32_t blocks;  // Strips in a slice.
  int32_t length;  // Tiles in a strip.
  StripIndex* index;
  TileRun* runs;
  Word* seen;  // This and the next are set for strips of keys.
  Strips by_query;
  uint32_t* counter;
};

/// The tiles from a block of queries' first key to its last.
__device__ TileRun reach_of(const Survey& survey, int32_t slice, int32_t block) {
  const int32_t end = min(survey.queries, (block + 1) * survey.tiling.queries);
  Span keys = {INT32_MAX, 0};
  for (int32_t query = block * survey.tiling.queries + lane(); query < end; query += kWarpSize) {
    const Row row = survey.plan.row(slice / survey.heads, slice % survey.heads, query);
    if (row.count == 0) continue;
    keys = {min(keys.begin, survey.plan.spans[row.first].begin),
            max(keys.end, survey.plan.spans[row.first + row.count - 1].end)};
  }
  return {__reduce_min_sync(kWholeWarp, keys.begin) / survey.tiling.keys,
          ceil_div(__reduce_max_sync(kWholeWarp, keys.end), survey.tiling.keys)};
}

/// The warp's look at one tile.
__device__ Visit inspect(const Survey& survey, int32_t slice, int32_t query_block,
                         int32_t key_block, Word* seen) {
  if (survey.seen != nullptr &&
      survey.by_query.at(slice, query_block).tiles(key_block, key_block + 1) == 0) {
    return Visit::kNone;
  }
  const Tiling& tiling = survey.tiling;
  const int32_t words = tiling.keys / kWordBits;
  const int32_t end = min(survey.queries, (query_block + 1) * tiling.queries);
  Word any[kMaxTileWords] = {};
  bool full = true;
  for (int32_t query = query_block * tiling.queries + lane(); query < end; query += kWarpSize) {
    const Row row = survey.plan.row(slice / survey.heads, slice % survey.heads, query);
    if (row.count == 0 && tiling.pass == Pass::kForward) continue;
    for (int32_t w = 0; w < kMaxTileWords && w < words; ++w) {
      const Word bits = survey.plan.word(row, key_block * words + w);
      any[w] |= bits;
      full = full && bits == ~Word{0};
    }
  }
  bool visited = false;
  for (int32_t w = 0; w < kMaxTileWords; ++w) {
    const Word bits = across<kWarpSize>(any[w], [](Word left, Word right) { return left | right; });
    seen[w] |= bits;
    visited = visited || bits != 0;
  }
  if (!visited) return Visit::kNone;
  return __all_sync(kWholeWarp, full) ? Visit::kFull : Visit::kPartial;
}

__global__ void __launch_bounds__(kWarps* kWarpSize) survey_strip(const Survey survey) {
  __shared__ Visit visits[kTilesAtOnce];
  __shared__ Word seen[kWarps][kMaxTileWords];
  const int warp = threadIdx.x / kWarpSize;
  const int32_t slice = blockIdx.x / survey.blocks;
  const int32_t block = blockIdx.x % survey.blocks;
  const bool by_key = survey.seen != nullptr;

  StripIndex strip = {blockIdx.x * survey.length, 0};
  TileRun open = {0, -1, false};
  Word seen_by_warp[kMaxTileWords] = {};
  const TileRun reach = by_key ? TileRun{0, survey.length} : reach_of(survey, slice, block);
  for (int32_t first = reach.begin; first < reach.end; first += kTilesAtOnce) {
    const int32_t end = min(first + kTilesAtOnce, reach.end);
    for (int32_t tile = first + warp; tile < end; tile += kWarps) {
      const Visit visit =
          inspect(survey, slice, by_key ? tile : block, by_key ? block : tile, seen_by_warp);
      if (lane() == 0) visits[tile - first] = visit;
    }
    __syncthreads();
    for (int32_t tile = first; threadIdx.x == 0 && tile < end; ++tile) {
      if (visits[tile - first] == Visit::kNone) continue;
      const bool partial = visits[tile - first] == Visit::kPartial;
      if (open.end != tile || open.partial != partial) {
        open = {tile, tile, partial};
        ++strip.count;
      }
      ++open.end;
      survey.runs[strip.first + strip.count - 1] = open;
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) survey.index[blockIdx.x] = strip;
  if (threadIdx.x == 0 && blockIdx.x == 0) *survey.counter = 0;
  if (!by_key) return;

  for (int w = 0; w < kMaxTileWords && lane() == 0; ++w) seen[warp][w] = seen_by_warp[w];
  __syncthreads();
  const int32_t words = survey.tiling.keys / kWordBits;
  if (threadIdx.x >= words) return;
  Word bits = 0;
  for (const auto& of_warp : seen) bits |= of_warp[threadIdx.x];
  survey.seen[int64_t{blockIdx.x} * words + threadIdx.x] = bits;
}

struct Surveyed {
  Schedule schedule;
  std::vector<std::shared_ptr<void>> memory;

  Surveyed(Session& session, const Scan& scan, int64_t queries, const Tiling& tiling)
      : schedule{.plan = scan.plan} {
    const int64_t slices = scan.shape[0] * scan.shape[1];
    const auto query_blocks = static_cast<int32_t>(ceil_div<int64_t>(queries, tiling.queries));
    const auto key_blocks = static_cast<int32_t>(ceil_div<int64_t>(scan.shape[3], tiling.keys));
    const auto allocate = [&](size_t bytes) {
      return memory.emplace_back(session.allocate(bytes)).get();
    };

    const auto strips = [&](int32_t blocks, int32_t length, Word* seen) -> Strips {
      const int64_t count = slices * blocks;
      if (count * length > UINT32_MAX) {
        fail("attention: the mask array spans ", count * length, " tiles, and at most ", UINT32_MAX,
             " would do; pass it through from_dense");
      }
      auto* const index = static_cast<StripIndex*>(
          allocate(count * (sizeof(StripIndex) + length * sizeof(TileRun)) + sizeof(uint32_t)));
      auto* const runs = reinterpret_cast<TileRun*>(index + count);
      schedule.counter = reinterpret_cast<uint32_t*>(runs + count * length);
      launch(session, survey_strip, {count, kWarps * kWarpSize},
             Survey{scan.plan, tiling, static_cast<int32_t>(scan.shape[1]),
                    static_cast<int32_t>(queries), blocks, length, index, runs, seen,
                    schedule.by_query, schedule.counter});
      return {index, runs, Slices::of(scan.shape[0], scan.shape[1]), blocks};
    };

    schedule.by_query = strips(query_blocks, key_blocks, nullptr);
    if (tiling.pass == Pass::kForward) return;
    auto* const seen = static_cast<Word*>(
        allocate(slices * key_blocks * (tiling.keys / kWordBits) * sizeof(Word)));
    schedule.by_key = strips(key_blocks, query_blocks, seen);
    schedule.seen = seen;
  }
};

}  // namespace

Schedule survey(Session& session, const Scan& scan, int64_t queries, const Tiling& tiling) {
  const auto surveyed =
      scan.derived->get<Surveyed>({session.queue().key(), queries, tiling.key()},
                                  [&] { return Surveyed(session, scan, queries, tiling); });
  session.hold(surveyed);
  return surveyed->schedule;
}

}  // namespace maskfuse::cuda
