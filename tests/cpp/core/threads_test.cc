#include <gtest/gtest.h>

#include <cfenv>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "maskfuse/maskfuse.h"
#include "support/problem.h"

namespace maskfuse::testing {
namespace {

TEST(Threads, ShareOneMask) {
  const auto build = [] { return (causal() & window(9)) | prefix({1, 2}); };
  // More shapes than a mask remembers, so that plans are evicted while other threads use them.
  std::vector<Problem> problems;
  std::vector<Results> expected;
  for (int64_t length = 20; length < 44; length += 2) {
    problems.emplace_back(Sizes{length, length, 8, 8}, DType::kFloat32);
    expected.push_back(problems.back().run(build()));
  }
  const Mask shared = build();
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int thread = 0; thread < 6; ++thread) {
    threads.emplace_back([&, thread] {
      for (size_t turn = 0; turn < 2 * problems.size(); ++turn) {
        const size_t n = (turn * 5 + thread) % problems.size();
        const Mask mask = turn % 4 == 0 ? shared & causal().at(100) : shared;
        EXPECT_TRUE(problems[n].run(mask, {.threads = 1 + thread % 2}) == expected[n]);
      }
    });
  }
}

TEST(Threads, TheCallersRoundingModeChangesNoBitAndIsKept) {
  const Problem problem({200, 200, 32, 32}, DType::kFloat32);
  const Results expected = problem.run(causal());
  for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
    for (const int threads : {1, 3}) {
      std::fesetround(mode);
      const Results got = problem.run(causal(), {.threads = threads});
      EXPECT_EQ(std::fegetround(), mode);
      std::fesetround(FE_TONEAREST);
      EXPECT_TRUE(got == expected);
    }
  }
}

TEST(Threads, AThrowingCheckCancelsTheCallAndSparesTheMask) {
  bool slow = true;
  const Mask mask = from_function([&](int64_t, int64_t, int64_t p, int64_t j) {
    if (slow && p == 0 && j == 0) std::this_thread::sleep_for(std::chrono::milliseconds(60));
    return j <= p;
  });
  const Problem problem({20, 20, 8, 8}, DType::kFloat32);
  set_interrupt_check([] { throw std::runtime_error("cancelled"); });
  EXPECT_THROW(problem.run(mask), std::runtime_error);
  set_interrupt_check(nullptr);
  slow = false;
  EXPECT_TRUE(problem.run(mask) == problem.run(causal()));
}

}  // namespace
}  // namespace maskfuse::testing
