#include <gtest/gtest.h>

#include <array>
#include <limits>

#include "maskfuse/maskfuse.h"
#include "support/problem.h"

namespace maskfuse::testing {
namespace {

TEST(Mask, ShowsWhatItsPredicateShows) {
  for (const auto& [queries, keys] : {std::pair{3, 3}, {1, 129}, {70, 200}, {192, 192}}) {
    for (const auto& [mask, visible] : mask_cases(queries, keys)) {
      std::vector<uint8_t> dense(kBatch * kHeads * queries * keys);
      mask.dense(view(dense.data(), {kBatch, kHeads, queries, keys}));
      std::vector<uint8_t> expected(dense.size());
      int64_t count = 0;
      for (int64_t n = 0; n < std::ssize(dense); ++n) {
        const int64_t slice = n / keys / queries;
        const int64_t p = n / keys % queries + keys - queries;
        expected[n] = visible(slice / kHeads, slice % kHeads, p, n % keys) ? 1 : 0;
        count += expected[n];
      }
      EXPECT_EQ(dense, expected) << mask.repr();
      EXPECT_EQ(mask.count({kBatch, kHeads, queries, keys}), count) << mask.repr();
    }
  }
}

TEST(Mask, GivesTheVisibleShareOfEachCell) {
  std::array<float, 4> shares = {};
  subsequent_mask(3).density({1, 1, 3, 3}, 2, 2, view(shares.data(), {1, 1, 2, 2}));
  EXPECT_EQ(shares, (std::array<float, 4>{0.75, 0, 1, 1}));
}

TEST(Mask, OutlivesItsSourceArray) {
  const Mask mask = [] {
    const std::vector<int32_t> tokens = {4, 0, 4};
    return padding_mask(view(tokens.data(), {1, 3}));
  }();
  EXPECT_EQ(mask.count({1, 1, 1, 3}), 2);
}

TEST(Mask, OfABiasSaysWhetherTheBiasIsStillNeeded) {
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  std::array<float, 5> bias = {kHidden, 0, kHidden, 0, kHidden};
  const BiasMask only_hides = from_bias(view(bias.data(), {1, 5}));
  EXPECT_FALSE(only_hides.needs_bias);
  EXPECT_EQ(only_hides.mask.count({1, 1, 1, 5}), 2);

  bias[1] = -1e9;
  const BiasMask also_adds = from_bias(view(bias.data(), {1, 5}));
  EXPECT_TRUE(also_adds.needs_bias);
  EXPECT_EQ(also_adds.mask.count({1, 1, 1, 5}), 3);  // The bias hides the hole.
  const BiasMask filled = from_bias(view(bias.data(), {1, 5}), true);
  EXPECT_FALSE(filled.needs_bias);
  EXPECT_EQ(filled.mask.count({1, 1, 1, 5}), 1);
  EXPECT_EQ(filled.gap, 1e9);

  const std::array<int32_t, 1> whole = {};
  EXPECT_THROW(from_bias(view(whole.data(), {1, 1})), TypeError);
}

TEST(Mask, ChainsThousandsOfTerms) {
  Mask diagonals = window(0);
  for (int64_t offset = 1; offset < 2000; ++offset)
    diagonals = diagonals | window(0).at(2 * offset);
  EXPECT_EQ(diagonals.at(0).count({1, 1, 1, 10'000}), 2000);
}

TEST(Mask, NestsToTheLimitAndNoFurther) {
  Mask mask = causal();
  for (int64_t depth = 1; depth < kMaxMaskDepth; ++depth) {
    mask = depth % 2 == 0 ? mask | window(0) : mask & window(1);
  }
  EXPECT_EQ(mask.count({1, 1, 10, 10}), 19);
  EXPECT_THROW(~mask, Error);
}

TEST(Pack, KeepsASharedPrefixOnce) {
  const std::array<int32_t, 8> tokens = {7, 8, 9, 0, 0, 7, 8, 5};
  const std::array<uint8_t, 8> keep = {1, 1, 1, 0, 0, 1, 1, 1};
  const Packing row = pack(view(keep.data(), {2, 4}), view(tokens.data(), {2, 4}));
  EXPECT_EQ(row.places, (std::vector<int64_t>{0, 1, 2, -1, -1, 0, 1, 3}));
  EXPECT_EQ(row.positions, (std::vector<int64_t>{0, 1, 2, 2}));
  std::array<uint8_t, 16> dense{};
  packed(causal(), view(row.places.data(), {2, 4})).dense(view(dense.data(), {1, 1, 4, 4}));
  EXPECT_EQ(dense, (std::array<uint8_t, 16>{1, 0, 0, 0, 1, 1, 0, 0, 1, 1, 1, 0, 1, 1, 0, 1}));
}

}  // namespace
}  // namespace maskfuse::testing
