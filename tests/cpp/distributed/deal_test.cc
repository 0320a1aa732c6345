#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "maskfuse/maskfuse.h"

namespace maskfuse::distributed {
namespace {

using Keys = std::vector<int32_t>;

TEST(Deal, GivesACausalMaskToTwoRanksAsAZigzag) {
  const MaskShape shape = {1, 1, 8, 8};
  const Deal deal(causal(), shape, 2);
  const int64_t middle = deal.chunks(0).size() == 1 ? 0 : 1;
  ASSERT_EQ(deal.chunks(middle).size(), 1);
  EXPECT_EQ(deal.chunks(middle)[0].begin, 2);
  EXPECT_EQ(deal.chunks(middle)[0].end, 6);
  EXPECT_EQ(deal.loads()[0].pairs, 18);

  const Route route = deal.route(causal(), shape, middle);
  ASSERT_EQ(route.stages.size(), 1);
  EXPECT_EQ(route.stages[0].received, (Keys{0, 1}));
  EXPECT_EQ(route.stages[0].sent, (Keys{0, 1, 2, 3}));
}

TEST(Deal, SendsNothingWhereDocumentsFitTheRanks) {
  const Mask mask = causal() & chunks(100);
  const MaskShape shape = {1, 1, 1200, 1200};
  const Route route = Deal(mask, shape, 4).route(mask, shape, 2);
  EXPECT_TRUE(route.stages.empty());
  EXPECT_TRUE(route.askers.empty());
}

TEST(Deal, HoldsEveryTokenOnceAtAnyLength) {
  for (const int64_t length : {0, 1, 5, 64, 65, 1000}) {
    for (const int64_t ranks : {1, 3, 20}) {
      const Mask mask = causal() & (window(9) | prefix({3}));
      const MaskShape shape = {1, 1, length, length};
      const Deal deal(mask, shape, ranks);
      std::vector<int> holders(length);
      for (int64_t rank = 0; rank < ranks; ++rank) {
        for (const Chunk& chunk : deal.chunks(rank)) {
          for (int32_t token = chunk.begin; token < chunk.end; ++token) ++holders[token];
        }
        int64_t received = 0;
        for (const Stage& stage : deal.route(mask, shape, rank).stages)
          received += std::ssize(stage.received);
        EXPECT_EQ(received, deal.loads()[rank].received);
      }
      EXPECT_EQ(std::ranges::count(holders, 1), length);
    }
  }
}

TEST(Deal, RefusesBadArguments) {
  EXPECT_THROW(Deal(causal(), {1, 1, 4, 4}, 0), Error);
  EXPECT_THROW(Deal(causal(), {1, 1, 4, 5}, 2), Error);
  const Deal deal(causal(), {1, 1, 4, 4}, 2);
  EXPECT_THROW(deal.chunks(2), Error);
  EXPECT_THROW(deal.route(causal(), {1, 1, 4, 4}, -1), Error);
  EXPECT_THROW(deal.route(causal(), {1, 1, 5, 5}, 0), Error);
}

}  // namespace
}  // namespace maskfuse::distributed
