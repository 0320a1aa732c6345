// The GPU's schedules are worked out on the host, so these tests need no GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "backends/cuda/planning/strip_list.h"
#include "backends/cuda/planning/tasks.h"
#include "support/mask_cases.h"

namespace maskfuse::cuda {
namespace {

Visit visit_to(Strip strip, int32_t tile) {
  for (const TileRun& run : strip) {
    if (run.begin <= tile && tile < run.end) return run.partial ? Visit::kPartial : Visit::kFull;
  }
  return Visit::kNone;
}

void expect_sorted_and_disjoint(const StripList& list) {
  for (const StripIndex& entry : list.index) {
    int32_t end = 0;
    for (const TileRun& run : Strip{list.runs.data() + entry.first, entry.count}) {
      EXPECT_LE(end, run.begin);
      EXPECT_LT(run.begin, run.end);
      end = run.end;
    }
  }
}

/// One sample and head of a mask, pair by pair, from its predicate.
class Pairs {
 public:
  Pairs(const testing::MaskCase& mask, const MaskShape& shape, int32_t sample, int32_t head)
      : rows_(shape.queries, std::vector<bool>(shape.keys)) {
    for (int64_t i = 0; i < shape.queries; ++i) {
      for (int64_t j = 0; j < shape.keys; ++j) {
        rows_[i][j] = mask.visible(sample, head, i + shape.keys - shape.queries, j);
      }
    }
  }

  /// The cheapest visit that is right.
  Visit least_visit(const Tiling& tiling, int64_t query_block, int64_t key_block) const {
    bool any = false;
    bool all = true;
    const int64_t end = std::min(std::ssize(rows_), (query_block + 1) * tiling.queries);
    for (int64_t i = query_block * tiling.queries; i < end; ++i) {
      if (tiling.pass == Pass::kForward && std::ranges::count(rows_[i], true) == 0) continue;
      for (int64_t j = key_block * tiling.keys; j < (key_block + 1) * tiling.keys; ++j) {
        any = any || sees(i, j);
        all = all && sees(i, j);
      }
    }
    if (!any) return Visit::kNone;
    return all ? Visit::kFull : Visit::kPartial;
  }

  bool is_seen(int64_t key) const {
    for (int64_t i = 0; i < std::ssize(rows_); ++i) {
      if (sees(i, key)) return true;
    }
    return false;
  }

 private:
  bool sees(int64_t i, int64_t j) const { return j < std::ssize(rows_[i]) && rows_[i][j]; }

  std::vector<std::vector<bool>> rows_;
};

void check_slice(const Plan& plan, const Pairs& pairs, const Tiling& tiling, int32_t sample,
                 int32_t head) {
  const StripList by_query = strips_by_query(plan, tiling);
  const StripList by_key = strips_by_key(plan, tiling, by_query);
  expect_sorted_and_disjoint(by_query);
  expect_sorted_and_disjoint(by_key);
  for (int32_t row = 0; row < by_query.blocks; ++row) {
    for (int32_t column = 0; column < by_key.blocks; ++column) {
      const Visit visit = visit_to(by_query.view().of(sample, head, row), column);
      const Visit least = pairs.least_visit(tiling, row, column);
      // Bits that happen to be all ones are still looked up.
      EXPECT_TRUE(visit == least || (visit == Visit::kPartial && least == Visit::kFull));
      EXPECT_EQ(visit_to(by_key.view().of(sample, head, column), row), visit);
    }
  }

  const std::vector<Word> seen = seen_keys(plan, tiling);
  const int64_t keys = int64_t{by_key.blocks} * tiling.keys;
  for (int64_t key = 0; key < keys; ++key) {
    const Word word = seen[(by_key.slices.index(sample, head) * keys + key) / kWordBits];
    ASSERT_EQ((word >> key % kWordBits & 1) != 0, pairs.is_seen(key)) << "key " << key;
  }
}

TEST(CudaSchedule, VisitsJustTheTilesThatHoldAVisiblePair) {
  for (const MaskShape shape : {MaskShape{2, 2, 270, 270}, MaskShape{2, 2, 3, 400}}) {
    for (const testing::MaskCase& mask : testing::mask_cases(shape.queries, shape.keys)) {
      SCOPED_TRACE(mask.mask.repr());
      const auto plan = Plan::of("test", mask.mask, shape);
      for (const auto& [sample, head] : {std::pair(0, 1), std::pair(1, 0)}) {
        const Pairs pairs(mask, shape, sample, head);
        check_slice(*plan, pairs, {128, 128, Pass::kForward}, sample, head);
        check_slice(*plan, pairs, {64, 128, Pass::kBackward}, sample, head);
        check_slice(*plan, pairs, {64, 64, Pass::kBackward}, sample, head);
      }
    }
  }
}

std::vector<TileRun> runs_of(Strip strip) { return {strip.begin(), strip.end()}; }

TEST(CudaSchedule, AnEmptyRowMakesTilesPartialInBackwardAlone) {
  const auto plan =
      Plan::of("test", padding({300}, Side::kRight, PaddedQueries::kEmpty), {1, 1, 512, 512});
  const StripList forward = strips_by_query(*plan, {128, 128, Pass::kForward});
  const StripList backward = strips_by_query(*plan, {128, 128, Pass::kBackward});
  EXPECT_EQ(runs_of(forward.view().of(0, 0, 2)),
            (std::vector<TileRun>{{0, 2, false}, {2, 3, true}}));
  EXPECT_EQ(runs_of(backward.view().of(0, 0, 2)), (std::vector<TileRun>{{0, 3, true}}));
  EXPECT_TRUE(forward.view().of(0, 0, 3).empty());
}

TEST(CudaSchedule, ALongCausalMaskTakesTwoRunsAStrip) {
  constexpr int64_t kLength = 1 << 18;
  const Tiling tiling = {64, 128, Pass::kBackward};
  const auto plan = Plan::of("test", causal(), {1, 1, kLength, kLength});
  const StripList by_query = strips_by_query(*plan, tiling);
  const StripList by_key = strips_by_key(*plan, tiling, by_query);
  EXPECT_LE(by_query.runs.size(), 2 * by_query.index.size());
  EXPECT_LE(by_key.runs.size(), 2 * by_key.index.size());
  EXPECT_EQ(runs_of(by_key.view().of(0, 0, 5)),
            (std::vector<TileRun>{{10, 12, true}, {12, kLength / 64, false}}));
  EXPECT_EQ(by_key.view().of(0, 0, 5).tiles(11, 20), 9);
}

TEST(CudaSchedule, WorkersEndTogether) {
  constexpr int kWorkers = 132;
  constexpr int32_t kGroup = 4;
  const Mask mask = causal() & padding({2000, 300, 8192}, Side::kRight, PaddedQueries::kEmpty);
  const auto plan = Plan::of("test", mask, {3, 16, 8192, 8192});
  const StripList strips = strips_by_query(*plan, {128, 128, Pass::kForward});
  const TaskGrid grid = task_grid(Pass::kForward, 3, 4, kGroup, strips.blocks);
  std::vector<uint32_t> order = task_order(Pass::kForward, grid, kGroup, strips.view(), kWorkers);

  std::vector<int64_t> ends(kWorkers);
  int64_t total = 0;
  for (const uint32_t number : order) {
    const Task task = grid[number];
    const int32_t tiles = strips.view().of(task.sample, 0, task.block).tiles();
    *std::ranges::min_element(ends) += tiles;
    total += tiles;
  }
  EXPECT_EQ(total, 16 * (16 * 17 / 2 + 3 * 4 / 2 + 64 * 65 / 2));
  EXPECT_LE(std::ranges::max(ends) * kWorkers, total * 102 / 100);
  std::ranges::sort(order);
  EXPECT_EQ(std::ranges::adjacent_find(order), order.end());
}

TEST(CudaSchedule, BackwardKeepsItsEmptyTasks) {
  const Tiling tiling = {64, 128, Pass::kBackward};
  const auto plan = Plan::of("test", padding({100, 600}), {2, 6, 600, 600});
  const StripList strips = strips_by_key(*plan, tiling, strips_by_query(*plan, tiling));
  const TaskGrid grid = task_grid(Pass::kBackward, 2, 3, 2, strips.blocks);
  std::vector<uint32_t> order = task_order(Pass::kBackward, grid, 2, strips.view(), 4);
  std::ranges::sort(order);
  std::vector<uint32_t> all(size_t{2} * 3 * 5);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_EQ(order, all);
}

}  // namespace
}  // namespace maskfuse::cuda
