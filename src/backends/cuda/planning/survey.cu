// What strip_list.cc does on the host, for a plan that is only on the device. Such a plan has a bit
// for each pair already, so there is room to look at every tile.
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
  Word* seen;  // Set for strips of keys.
  uint32_t* counter;
};

/// The warp's look at one tile.
__device__ Visit inspect(const Survey& survey, int32_t slice, int32_t query_block,
                         int32_t key_block, Word* seen) {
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
  for (int32_t first = 0; first < survey.length; first += kTilesAtOnce) {
    const int32_t end = min(first + kTilesAtOnce, survey.length);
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

}  // namespace

Schedule survey(Session& session, const Scan& scan, int64_t queries, const Tiling& tiling) {
  const int64_t slices = scan.shape[0] * scan.shape[1];
  const auto query_blocks = static_cast<int32_t>(ceil_div<int64_t>(queries, tiling.queries));
  const auto key_blocks = static_cast<int32_t>(ceil_div<int64_t>(scan.shape[3], tiling.keys));
  Schedule schedule{.plan = scan.plan};

  const auto strips = [&](int32_t blocks, int32_t length, Word* seen) -> Strips {
    const int64_t count = slices * blocks;
    if (count * length > UINT32_MAX) {
      fail("attention: the mask array spans ", count * length, " tiles, and at most ", UINT32_MAX,
           " would do; pass it through from_dense");
    }
    auto* const index = reinterpret_cast<StripIndex*>(session.scratch<std::byte>(
        count * (sizeof(StripIndex) + length * sizeof(TileRun)) + sizeof(uint32_t)));
    auto* const runs = reinterpret_cast<TileRun*>(index + count);
    schedule.counter = reinterpret_cast<uint32_t*>(runs + count * length);
    launch(
        session, survey_strip, {count, kWarps * kWarpSize},
        Survey{scan.plan, tiling, static_cast<int32_t>(scan.shape[1]),
               static_cast<int32_t>(queries), blocks, length, index, runs, seen, schedule.counter});
    return {index, runs, Slices::of(scan.shape[0], scan.shape[1]), blocks};
  };

  schedule.by_query = strips(query_blocks, key_blocks, nullptr);
  if (tiling.pass == Pass::kBackward) {
    Word* const seen = session.scratch<Word>(slices * key_blocks * (tiling.keys / kWordBits));
    schedule.by_key = strips(key_blocks, query_blocks, seen);
    schedule.seen = seen;
  }
  return schedule;
}

}  // namespace maskfuse::cuda
