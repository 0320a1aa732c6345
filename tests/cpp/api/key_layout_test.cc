#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "maskfuse/maskfuse.h"
#include "support/problem.h"

namespace maskfuse::testing {
namespace {

/// Puts key j of sample b in row place(b, j).second of slab place(b, j).first, if that is not −1.
template <class Place>
Array scattered(const Array& array, int64_t slabs, int64_t rows, const Place& place) {
  const ConstView from = array.view();
  Array pool(from.dtype, {slabs, from.shape[1], rows, from.shape[3]});
  for (int64_t b = 0; b < from.shape[0]; ++b) {
    for (int64_t j = 0; j < from.shape[2]; ++j) {
      const auto [slab, row] = place(b, j);
      for (int64_t h = 0; h < from.shape[1] && slab >= 0; ++h)
        std::memcpy(pool.view().at(slab, h, row), from.at(b, h, j),
                    from.shape[3] * size_of(from.dtype));
    }
  }
  return pool;
}

Results run(const Problem& problem, const Array& k, const Array& v, const Mask& mask,
            const KeyLayout& layout) {
  const DType dtype = k.view().dtype;
  const auto like = [&](const Array& model) {
    const Extents shape = model.view().shape;
    return Array(dtype, {shape.begin(), shape.end()});
  };
  Array out = like(problem.d_out);
  Array d_q = like(problem.q);
  Array d_k = like(problem.k);
  Array d_v = like(problem.v);
  Array lse(dtype == DType::kFloat64 ? dtype : DType::kFloat32,
            {kBatch, kHeads, problem.sizes.queries});
  const Options options = {.layout = layout};
  EXPECT_EQ(explain(problem.q.view(), k.view(), v.view(), mask, options).kernel, "cpu");
  attention(problem.q.view(), k.view(), v.view(), mask, out.view(), options, lse.view());
  attention_backward(problem.q.view(), k.view(), v.view(), mask,
                     {out.view(), lse.view(), problem.d_out.view()},
                     {d_q.view(), d_k.view(), d_v.view()}, options);
  return {out.values(), lse.values(), d_q.values(), d_k.values(), d_v.values()};
}

constexpr int64_t kKeys = 1100;
constexpr std::array<int64_t, kBatch> kLengths = {kKeys, 333};

/// Calls check(problem, mask) on every target, for masks that hide the keys past kLengths.
void for_each_case(const std::function<void(const Problem&, const Mask&)>& check) {
  constexpr std::array kDTypes = {DType::kFloat32, DType::kBFloat16, DType::kFloat32,
                                  DType::kFloat16};
  const Mask real = padding({kLengths.begin(), kLengths.end()});
  const Mask holes = from_function([](int64_t, int64_t, int64_t, int64_t j) { return j % 3 == 0; });
  size_t turn = 0;
  for (const std::string& target : simd_targets()) {
    if (target.ends_with("_MODEL")) continue;
    set_simd_target(target);
    for (const Sizes& sizes :
         {Sizes{1, kKeys, 32, 16, 1}, Sizes{2, kKeys, 7, 9}, Sizes{270, kKeys, 8, 8, 1}}) {
      const PerSample offsets = {kLengths[0] - sizes.queries, kLengths[1] - sizes.queries};
      for (const Mask& mask : {causal(), window(101), holes}) {
        SCOPED_TRACE(target + ", turn " + std::to_string(turn));
        check(Problem(sizes, turn == 4 ? DType::kFloat64 : kDTypes[turn % 4]),
              (mask & real).at(offsets));
        ++turn;
      }
    }
  }
  set_simd_target(simd_targets().front());
}

TEST(KeyLayout, PagesGiveTheBitsOfOneArray) {
  std::mt19937 random(0);
  for_each_case([&](const Problem& problem, const Mask& mask) {
    const int64_t size = std::array{16, 48, 256}[random() % 3];
    const int64_t count = (kKeys + size - 1) / size;
    std::vector<int32_t> pages(kBatch * count);
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, random);
    std::fill(pages.begin() + count + (kLengths[1] + size - 1) / size, pages.end(), -1);
    const auto place = [&](int64_t b, int64_t j) {
      return std::pair<int64_t, int64_t>(pages[b * count + j / size], j % size);
    };
    EXPECT_TRUE(run(problem, scattered(problem.k, kBatch * count, size, place),
                    scattered(problem.v, kBatch * count, size, place), mask,
                    {.length = kKeys, .pages = view(pages.data(), {kBatch, count})}) ==
                problem.run(mask));
  });
}

TEST(KeyLayout, PackedKeysGiveTheBitsOfOneArray) {
  const std::array<int64_t, kBatch> starts = {3, kKeys + 3};
  const auto place = [&](int64_t b, int64_t j) {
    return std::pair<int64_t, int64_t>(j < kLengths[b] ? 0 : -1, starts[b] + j);
  };
  const int64_t rows = starts[1] + kLengths[1];
  for_each_case([&](const Problem& problem, const Mask& mask) {
    EXPECT_TRUE(
        run(problem, scattered(problem.k, 1, rows, place), scattered(problem.v, 1, rows, place),
            mask, {.length = kKeys, .starts = view(starts.data(), {kBatch})}) == problem.run(mask));
  });
}

TEST(KeyLayout, RefusesAVisibleKeyOutsideTheArrays) {
  const Array q(DType::kFloat32, {1, 1, 1, 8});
  Array out(DType::kFloat32, {1, 1, 1, 8});
  const auto error = [&](int64_t slabs, int64_t rows, const Mask& mask, const KeyLayout& layout) {
    const Array pool(DType::kFloat32, {slabs, 1, rows, 8});
    try {
      attention(q.view(), pool.view(), pool.view(), mask, out.view(), {.layout = layout});
    } catch (const Error& refusal) {
      const std::string text = refusal.what();
      return text.substr(0, text.find(';'));
    }
    return std::string();
  };
  const std::array<int32_t, 3> table = {-7, 1, 2};
  const ConstView pages = view(table.data(), {1, 3});
  EXPECT_EQ(error(3, 16, window(31), {.pages = pages}), "");
  EXPECT_EQ(error(3, 16, window(32), {.pages = pages}),
            "attention: pages[0, 0] is -7 and the mask shows a key in it");
  EXPECT_EQ(error(2, 16, window(0), {.pages = pages}),
            "attention: pages[0, 2] is 2 and the mask shows a key in it");
  EXPECT_EQ(error(3, 24, window(0), {.pages = pages}), "attention: k has pages of 24 keys");
  EXPECT_EQ(error(3, 16, window(0), {.length = 49, .pages = pages}),
            "attention: the keys' length is 49");
  EXPECT_EQ(error(1, 9, {}, {.starts = view(table.data(), {1})}), "attention: starts[0] is -7");
  EXPECT_EQ(error(1, 9, {}, {.length = 7, .starts = view(&table[2], {1})}), "");
  EXPECT_EQ(error(1, 9, {}, {.length = 8, .starts = view(&table[2], {1})}),
            "attention: starts[0] is 2 and the mask shows key 7 of that sample");
}

TEST(Backward, TakesSomeOfARowsKeysWithTheLargeLogSumExpOfAll) {
  const std::vector<float> ones(4, 1);
  const std::vector<float> bias(4, 100);
  const auto rows = [](auto* data, int64_t count) { return view(data, {1, 1, count, 1}); };
  std::array<float, 3> results = {};
  const View out = rows(results.data(), 1);
  const View lse = view(&results[1], {1, 1, 1});
  const ConstView one = rows(ones.data(), 1);
  attention(one, rows(ones.data(), 4), rows(ones.data(), 4), {}, out,
            {.bias = view(bias.data(), {4})}, lse);
  float d_k = 0;
  float d_v = 0;
  attention_backward(one, one, one, {}, {out, lse, one},
                     {rows(&results[2], 1), rows(&d_k, 1), rows(&d_v, 1)},
                     {.bias = view(bias.data(), {1})});
  EXPECT_NEAR(d_v, 0.25, 1e-5);
}

}  // namespace
}  // namespace maskfuse::testing
