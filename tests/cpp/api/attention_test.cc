#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "maskfuse/maskfuse.h"
#include "support/problem.h"

namespace maskfuse::testing {
namespace {

constexpr std::array kDTypes = {DType::kFloat32, DType::kBFloat16, DType::kFloat16,
                                DType::kFloat64};
constexpr std::array kLayouts = {Layout::kRowMajor, Layout::kColumnMajor, Layout::kBackwards};
constexpr std::array kSizes = {Sizes{131, 131, 13, 20}, Sizes{1, 700, 64, 64, 1},
                               Sizes{3, 150, 33, 7, 1}, Sizes{37, 90, 32, 32}};

// Loose, to catch wrong logic. The Python tests hold the accuracy guarantee, against PyTorch.
double tolerance(DType dtype) {
  if (dtype == DType::kBFloat16) return 4e-2;
  if (dtype == DType::kFloat64) return 1e-13;
  return dtype == DType::kFloat16 ? 5e-3 : 2e-5;
}

::testing::AssertionResult near(const std::vector<double>& got, const std::vector<double>& expected,
                                DType dtype) {
  for (size_t n = 0; n < expected.size(); ++n) {
    const double bound = tolerance(dtype) * (1 + std::min(std::abs(expected[n]), 1e9));
    if (got.at(n) == expected[n] || std::abs(got[n] - expected[n]) <= bound) continue;
    return ::testing::AssertionFailure() << got[n] << " for " << expected[n] << " at " << n;
  }
  return ::testing::AssertionSuccess();
}

void expect_near(const Results& got, const Results& expected, DType dtype) {
  EXPECT_TRUE(near(got.out, expected.out, dtype));
  EXPECT_TRUE(near(got.lse, expected.lse, dtype == DType::kFloat64 ? dtype : DType::kFloat32));
  EXPECT_TRUE(near(got.d_q, expected.d_q, dtype));
  EXPECT_TRUE(near(got.d_k, expected.d_k, dtype));
  EXPECT_TRUE(near(got.d_v, expected.d_v, dtype));
}

class Attention : public ::testing::TestWithParam<std::string> {
 protected:
  /// A target with an engine for bfloat16 differs from its plain one in nothing else.
  static DType dtype_for(size_t turn) {
    const bool has_engine =
        GetParam().find("BF16") != std::string::npos || GetParam().starts_with("AMX");
    return has_engine ? DType::kBFloat16 : kDTypes[turn % kDTypes.size()];
  }

 private:
  void SetUp() override { set_simd_target(GetParam()); }
  void TearDown() override { set_simd_target(simd_targets().front()); }
};

INSTANTIATE_TEST_SUITE_P(Targets, Attention, ::testing::ValuesIn(simd_targets()),
                         [](const auto& info) { return info.param; });

TEST_P(Attention, MatchesThePlainFormulaUnderEveryMask) {
  size_t turn = 0;
  for (const Sizes& sizes : kSizes) {
    for (const MaskCase& mask : mask_cases(sizes.queries, sizes.keys)) {
      const DType dtype = dtype_for(turn);
      const Problem problem(sizes, dtype, kLayouts[turn / 3 % 3]);
      SCOPED_TRACE(mask.mask.repr() + ", turn " + std::to_string(turn++));
      expect_near(problem.run(mask.mask), problem.expected(mask), dtype);
    }
    ++turn;
  }
}

TEST_P(Attention, TakesAnyHeadSize) {
  for (const int64_t size : {1, 2, 15, 17, 64, 127, 257, 512}) {
    for (const int64_t queries : {1, 19}) {
      const DType dtype = dtype_for(size + queries / 2);
      const Problem problem({queries, 21, size, 513 - size}, dtype);
      const MaskCase all = mask_cases(queries, 21).front();
      SCOPED_TRACE(size);
      expect_near(problem.run(all.mask), problem.expected(all), dtype);
    }
  }
}

TEST_P(Attention, AddsABias) {
  std::mt19937 random(kSizes.size());
  for (const Sizes& sizes : kSizes) {
    const Problem problem(sizes, DType::kFloat32);
    const MaskCase lower = {causal(), [](auto, auto, auto p, auto j) { return j <= p; }};
    Array bias(kDTypes[random() % 4], {sizes.queries, sizes.keys}, kLayouts[random() % 3]);
    bias.randomize(random);
    expect_near(problem.run(lower.mask, {.bias = bias.view()}), problem.expected(lower, &bias),
                DType::kFloat32);
  }
}

TEST_P(Attention, AgreesWithFloat64UnderEveryOption) {
  const std::array per_head = {0.25F, 0.01F};
  const ConstView heads = view(per_head.data(), {kHeads});
  const Options options = {
      .scale = 0.3, .softcap = 3.0, .sinks = heads, .alibi = heads, .dropout = 0.2, .seed = 1};
  for (const Sizes& sizes : kSizes) {
    expect_near(Problem(sizes, DType::kFloat32).run(window(100), options),
                Problem(sizes, DType::kFloat64).run(window(100), options), DType::kFloat32);
  }
}

TEST_P(Attention, IgnoresHiddenNansOnAnyNumberOfThreads) {
  for (const Sizes& sizes : kSizes) {
    Problem problem(sizes, dtype_for(0));
    std::vector<uint8_t> keep(sizes.keys);
    for (int64_t j = 0; j < sizes.keys; ++j) keep[j] = j % 7 == 3 ? 0 : 1;
    const Mask mask = causal() & padding(view(keep.data(), {1, sizes.keys}), Side::kLeft);
    const Results clean = problem.run(mask, {.threads = 1});
    for (int64_t j = 3; j < sizes.keys; j += 7) {
      problem.k.set_to_nan(j % kBatch, 0, j, 0);
      problem.v.set_to_nan(0, 0, j, sizes.value_size - 1);
    }
    EXPECT_TRUE(problem.run(mask, {.threads = 3}) == clean);
  }
}

TEST_P(Attention, LetsANanReachJustTheRowsThatSeeIt) {
  for (const Sizes& sizes : kSizes) {
    Problem problem(sizes, dtype_for(sizes.queries));
    const std::vector<double> clean = problem.run(causal()).out;
    const int64_t first_row = sizes.queries / 2;
    problem.v.set_to_nan(0, 0, sizes.keys - sizes.queries + first_row, 1);
    const std::vector<double> out = problem.run(causal()).out;
    for (int64_t n = 0; n < sizes.queries * sizes.value_size; ++n) {
      const bool sees = n / sizes.value_size >= first_row && n % sizes.value_size == 1;
      ASSERT_TRUE(sees ? std::isnan(out[n]) : out[n] == clean[n]) << n;
    }
  }
}

TEST_P(Attention, SharesALongHeadAmongThreadsWithTheSameBits) {
  const Problem problem({500, 500, 32, 32, 1}, dtype_for(0));
  EXPECT_TRUE(problem.run(causal(), {.threads = 7}) == problem.run(causal(), {.threads = 1}));
}

TEST_P(Attention, GivesZerosWhenThereAreNoKeysOrNoQueries) {
  const MaskCase all = {Mask(), [](auto...) { return true; }};
  for (const Sizes& sizes : {Sizes{5, 0, 8, 8}, Sizes{0, 5, 8, 8}}) {
    for (const Layout layout : kLayouts) {
      const Problem problem(sizes, DType::kFloat32, layout);
      EXPECT_TRUE(problem.run(causal()) == problem.expected(all));
    }
  }
}

TEST_P(Attention, MergesDisjointKeys) {
  const Problem problem({40, 40, 8, 8}, DType::kFloat32);
  std::vector outs(3, Array(DType::kFloat32, {kBatch, kHeads, 40, 8}));
  std::vector lses(3, Array(DType::kFloat32, {kBatch, kHeads, 40}));
  for (const int part : {0, 1}) {
    attention(problem.q.view(), problem.k.view(), problem.v.view(),
              part == 0 ? causal() : ~causal(), outs[part].view(), {}, lses[part].view());
  }
  merge(std::array<ConstView, 2>{outs[0].view(), outs[1].view()},
        std::array<ConstView, 2>{lses[0].view(), lses[1].view()}, outs[2].view(), lses[2].view());
  const Results expected = problem.expected(mask_cases(40, 40).front());
  EXPECT_TRUE(near(outs[2].values(), expected.out, DType::kFloat32));
  EXPECT_TRUE(near(lses[2].values(), expected.lse, DType::kFloat32));
}

TEST_P(Attention, GivesWeightsOnlyToVisibleKeys) {
  const std::array<float, 3> zeros = {};
  const ConstView x = view(zeros.data(), {1, 1, 3, 1});
  Array weights(DType::kFloat32, {1, 1, 3, 3});
  attention_weights(x, x, causal(true), weights.view());
  EXPECT_EQ(weights.values(), (std::vector{0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.5, 0.5, 0.0}));
}

}  // namespace
}  // namespace maskfuse::testing
