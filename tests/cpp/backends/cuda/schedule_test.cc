// The GPU's schedules are worked out on the host, so these tests need no GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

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

template <class AnyPlan>
void check_slice(const AnyPlan& plan, const Pairs& pairs, const Tiling& tiling, int32_t sample,
                 int32_t head) {
  const StripList by_query = strips_by_query(plan, tiling);
  const StripList by_key = strips_by_key(plan.shape(), tiling, by_query);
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
      const auto outline = Outline::of(mask.mask, shape);
      for (const auto& [sample, head] : {std::pair(0, 1), std::pair(1, 0)}) {
        const Pairs pairs(mask, shape, sample, head);
        for (const Tiling& tiling : {Tiling{128, 128, Pass::kForward},
                                     {64, 128, Pass::kBackward},
                                     {64, 64, Pass::kBackward}}) {
          check_slice(*plan, pairs, tiling, sample, head);
          if (outline) check_slice(*outline, pairs, tiling, sample, head);
        }
      }
    }
  }
}

std::vector<TileRun> runs_of(Strip strip) { return {strip.begin(), strip.end()}; }

/// Intervals under `&`, `|` and `at`, for two samples.
Mask random_intervals(std::mt19937& random, const MaskShape& shape, int depth) {
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  const auto lengths = [&](int64_t most) { return PerSample{below(most + 1), below(most + 1)}; };
  const auto operand = [&] { return random_intervals(random, shape, depth - 1); };
  const Side side = below(2) == 0 ? Side::kLeft : Side::kRight;
  switch (depth > 0 ? 7 + below(4) : below(7)) {
    case 0:
      return causal(side == Side::kLeft);
    case 1:
      return window(below(300), below(2) * below(100));
    case 2:
      return prefix(lengths(200));
    case 3:
      return chunks(1 + below(200));
    case 4:
      return padding(lengths(shape.keys), side,
                     below(2) == 0 ? PaddedQueries::kEmpty : PaddedQueries::kAttend);
    case 5:
      return query_padding(lengths(shape.queries), side);
    case 6:
      return documents_from_lengths({{below(150), below(9), below(150)}, {below(300)}});
    case 7:
      return operand().at({below(400) - 100, below(100)});
    case 8:
      return operand() | operand();
    default:
      return operand() & operand();
  }
}

/// Each visible pair lies in a visited tile, and a full tile holds no other pair of a row with
/// keys.
void check_tiles(const PlanView& plan, const StripList& list, int32_t sample,
                 const MaskShape& shape, int32_t size) {
  int32_t query = 0;
  for (int32_t block = 0; block < list.blocks; ++block) {
    const Corner corner = list.corners[list.slices.index(sample, 0) * list.blocks + block];
    const Strip strip = list.view().of(sample, 0, block);
    ASSERT_LE(corner.end_query - corner.first_query, 128);
    ASSERT_TRUE(corner.first_query == query || corner == Corner());
    for (; query < corner.end_query; ++query) {
      const Row row = plan.row(sample, 0, query);
      for (int32_t key = 0; row.count > 0 && key < shape.keys + size; ++key) {
        const Visit visit = key < corner.first_key
                                ? Visit::kNone
                                : visit_to(strip, (key - corner.first_key) / size);
        if (visit != Visit::kPartial) {
          ASSERT_EQ(plan.sees(row, key), visit == Visit::kFull);
        }
      }
    }
  }
  EXPECT_EQ(query, shape.queries);
}

TEST(CudaSchedule, AnOutlineHasThePlansRowsAndTilesThatCoverThem) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  int outlines = 0;
  for (int round = 0; round < 200; ++round) {
    const MaskShape shape = {2, 1, round % 3 == 0 ? 140 : 330, 330};
    const Mask mask = random_intervals(random, shape, round % 4).at(shape.keys - shape.queries);
    SCOPED_TRACE(mask.repr());
    const auto outline = Outline::of(mask, shape);
    if (!outline) continue;
    ++outlines;
    const auto plan = Plan::of("test", mask, shape);
    const OutlineView view = outline->view();
    std::vector<Row> rows(plan->rows().size());
    std::vector<Span> spans(rows.size() * view.layers);
    for (int64_t number = 0; number < std::ssize(rows); ++number) {
      view.write_row(number, rows.data(), spans.data());
      ASSERT_TRUE(std::ranges::equal(spans_of({.spans = spans.data()}, rows[number]),
                                     spans_of(plan->view(), plan->rows()[number])));
    }
    const int32_t size = round % 8 < 4 ? 128 : 64;
    const StripList list = strips_by_query(*outline, {128, size, Pass::kForward, true});
    expect_sorted_and_disjoint(list);
    check_tiles(plan->view(), list, round / 8 % 2, shape, size);
  }
  EXPECT_GT(outlines, 180);
}

TEST(CudaSchedule, TilesThatStartAtEdgesAreFewer) {
  const auto tiles = [](const Mask& mask, int64_t length, bool at_edges) {
    const auto outline = Outline::of(mask, {1, 1, length, length});
    return strips_by_query(*outline, {128, 128, Pass::kForward, at_edges}).tiles();
  };
  const Mask packed = causal() & documents_from_lengths({{60, 256, 30, 40, 50, 256}});
  EXPECT_EQ(tiles(packed, 692, true), 1 + 3 + 1 + 3);
  EXPECT_EQ(tiles(packed, 692, false), 1 + 2 + 3 + 2 + 2 + 3);
  EXPECT_EQ(tiles(window(64, 64), 1024, true), 16);
  EXPECT_EQ(tiles(window(64, 64), 1024, false), 22);
}

TEST(CudaSchedule, AnOutlineCostsNothingForEachToken) {
  constexpr int64_t kLength = 1 << 26;
  const Mask mask = causal() & documents_from_lengths({{5, kLength - 5}}) & padding({kLength, 9});
  EXPECT_EQ(Outline::of(mask, {2, 8, kLength, kLength})->bands().size(), 4);
}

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
  const StripList by_key = strips_by_key(plan->shape(), tiling, by_query);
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
  const StripList strips = strips_by_key(plan->shape(), tiling, strips_by_query(*plan, tiling));
  const TaskGrid grid = task_grid(Pass::kBackward, 2, 3, 2, strips.blocks);
  std::vector<uint32_t> order = task_order(Pass::kBackward, grid, 2, strips.view(), 4);
  std::ranges::sort(order);
  std::vector<uint32_t> all(size_t{2} * 3 * 5);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_EQ(order, all);
}

}  // namespace
}  // namespace maskfuse::cuda
