// With Q = K = 0 and one channel, an output is the mean of the values that its row sees.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>
#include <vector>

#include "maskfuse/maskfuse.h"

namespace maskfuse {
namespace {

using Floats = std::vector<float>;

void append(KVCache& cache, int64_t batch, const Floats& values,
            const std::optional<PerSample>& lengths = std::nullopt, Side side = Side::kRight) {
  const Floats keys(values.size());
  const int64_t tokens = std::ssize(values) / batch;
  cache.append(view(keys.data(), {batch, 1, tokens, 1}), view(values.data(), {batch, 1, tokens, 1}),
               lengths, side);
}

Floats means(const KVCache& cache, int64_t queries, const std::optional<Mask>& extra = {}) {
  const int64_t batch = std::ssize(cache.lengths());
  const Floats q(batch * queries);
  Floats out(q.size());
  cache.attend(view(q.data(), {batch, 1, queries, 1}), view(out.data(), {batch, 1, queries, 1}),
               extra);
  return out;
}

void expect_near(const Floats& got, const Floats& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], expected[i], 1e-4) << "entry " << i;
}

TEST(KVCache, LeavesPaddingOutOnEitherSide) {
  KVCache cache;
  append(cache, 2, {1, 2, 6, 4, NAN, NAN}, PerSample{3, 1});
  expect_near(means(cache, 3), {1, 1.5, 3, 4, 4, 4});
  append(cache, 2, {NAN, 7, 8, 3}, PerSample{1, 2}, Side::kLeft);
  EXPECT_EQ(cache.lengths(), (PerSample{4, 3}));
  expect_near(means(cache, 2), {3, 4, 6, 5});
  expect_near(means(cache, 1, window(1)), {6.5, 5.5});
}

TEST(KVCache, KeepsItsTokensAsItGrows) {
  KVCache cache(4);
  int growths = 0;
  for (int t = 0; t < 300; ++t) {
    const int64_t before = cache.capacity();
    const auto value = static_cast<float>(t) / 100;
    append(cache, 2, {value, -value});
    growths += cache.capacity() != before ? 1 : 0;
    expect_near(means(cache, 1), {value / 2, -value / 2});
  }
  EXPECT_LT(growths, 10);
}

TEST(KVCache, ReordersAndTruncates) {
  KVCache cache;
  append(cache, 2, {1, 3, 5, 10, 20, NAN}, PerSample{3, 2});
  cache.reorder(PerSample{1, 0, 0});
  cache.truncate({2, 1, 3});
  append(cache, 3, {30, 2, 7});
  expect_near(means(cache, 1), {20, 1.5, 4});
}

TEST(KVCache, PlacesDraftsAfterEachSamplesOwnTokens) {
  KVCache cache;
  append(cache, 2, {1, 2, 4, NAN}, PerSample{2, 1});
  append(cache, 2, {3, 6, 2, 8});
  const std::vector<int64_t> siblings = {-1, -1};
  expect_near(means(cache, 2, tree(view(siblings.data(), {2}))), {2, 3, 3, 6});
}

TEST(KVCache, AppendsItsOwnTokensWhileGrowing) {
  KVCache cache(2);
  append(cache, 1, {1, 3});
  cache.append(cache.keys(), cache.values());
  expect_near(means(cache, 2), {5.0F / 3, 2});
}

Floats tokens_of(const ConstView& array) {
  const auto* first = static_cast<const float*>(array.data);
  return {first, first + array.shape[2]};
}

TEST(KVCache, AppendsViewsOfTheSlotsThatItWrites) {
  for (const bool swapped : {false, true}) {
    const Floats k = {0, 1, 2, 3, 4, 5, 6, 7};
    const Floats v = {10, 11, 12, 13, 14, 15, 16, 17};
    KVCache cache;
    cache.append(view(k.data(), {1, 1, 8, 1}), view(v.data(), {1, 1, 8, 1}));
    const ConstView keys = view(static_cast<const float*>(cache.keys().at(0, 0, 2)), {1, 1, 4, 1});
    const ConstView values =
        view(static_cast<const float*>(cache.values().at(0, 0, 2)), {1, 1, 4, 1});
    cache.truncate({4});
    cache.append(swapped ? values : keys, swapped ? keys : values);
    EXPECT_EQ(tokens_of(cache.keys()),
              swapped ? (Floats{0, 1, 2, 3, 12, 13, 14, 15}) : (Floats{0, 1, 2, 3, 2, 3, 4, 5}));
    EXPECT_EQ(tokens_of(cache.values()), swapped ? (Floats{10, 11, 12, 13, 2, 3, 4, 5})
                                                 : (Floats{10, 11, 12, 13, 12, 13, 14, 15}));
  }
}

TEST(KVCache, LosesNoTokenBetweenThreads) {
  constexpr int kThreads = 8;
  constexpr int kEach = 300;
  std::vector<KVCache> layers(1);
  layers.resize(2);  // It still moves.
  KVCache& cache = layers[0];
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&cache, thread] {
      for (int n = 0; n < kEach; ++n) {
        append(cache, 1, {static_cast<float>(thread * kEach + n)});
        cache.reorder(PerSample{0});
        EXPECT_LT(means(cache, 1)[0], kThreads * kEach);
      }
    });
  }
  threads.clear();
  Floats held = tokens_of(cache.values());
  std::ranges::sort(held);
  Floats expected(size_t{kThreads} * kEach);
  std::iota(expected.begin(), expected.end(), 0.0F);
  EXPECT_EQ(held, expected);
}

TEST(KVCache, RefusesSizesPastTheLimitsBeforeItAllocates) {
  const float zero = 0;
  for (const Extents shape : {Extents{1, 1, 1, kMaxHeadSize + 1}, Extents{1, 1, 1, 0},
                              Extents{1, 1, kMaxLength + 1, 1}}) {
    const ConstView wrong = {.data = &zero, .rank = 4, .shape = shape};
    const ConstView right = {.data = &zero, .rank = 4, .shape = {1, 1, shape[2], 1}};
    EXPECT_THROW(KVCache().append(wrong, right, PerSample{1}), Error);
    EXPECT_THROW(KVCache().append(right, wrong, PerSample{1}), Error);
  }
}

TEST(KVCache, RefusesBadInputAndStaysAsItWas) {
  KVCache cache;
  EXPECT_THROW(means(cache, 1), Error);
  append(cache, 2, {1, 3, 5, 7});
  EXPECT_THROW(append(cache, 1, {1}), Error);
  EXPECT_THROW(append(cache, 2, {1, 1}, PerSample{2}), Error);
  EXPECT_THROW(cache.reorder(PerSample{2}), Error);
  EXPECT_THROW(cache.truncate({3}), Error);
  expect_near(means(cache, 1), {2, 6});
}

TEST(KVCache, SharesFreesAndStoresPages) {
  constexpr int64_t kPage = 16;
  const Mask recent = window(3);
  KVCache cache(0, recent, 1, kPage);
  Floats prompt(100);
  std::iota(prompt.begin(), prompt.end(), 0.0F);
  append(cache, 1, prompt);
  cache.reorder(PerSample{0, 0, 0});
  cache.add();
  const Floats zeros(6);
  const Floats rows = {100, 0, 102, 104, 2, 6};
  Floats out(6);
  cache.append_packed(view(zeros.data(), {1, 1, 6, 1}), view(rows.data(), {1, 1, 6, 1}),
                      {2, 0, 1, 3});
  cache.attend(view(zeros.data(), {1, 1, 6, 1}), view(out.data(), {1, 1, 6, 1}));
  expect_near(out, {98.5, 74.25, 99, 104, 53, 112.0F / 3});
  cache.accept({{0}, {}, {0}, {1, 2}});
  cache.reorder(PerSample{0, 2, 3});
  EXPECT_EQ(cache.nbytes(), 3 * kPage * 2 * sizeof(float));
  const std::string bytes = cache.serialise();
  expect_near(means(KVCache::deserialise(bytes, recent), 1), {98.5, 99, 4});
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_THROW(KVCache::deserialise(bytes.substr(0, size)), Error);
}

}  // namespace
}  // namespace maskfuse
