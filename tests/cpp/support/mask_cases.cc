#include "support/mask_cases.h"

#include <array>
#include <numeric>

namespace maskfuse::testing {
namespace {

bool scattered(int64_t row, int64_t column) { return (row * 7 + column * column) % 5 < 2; }

template <class T, class Entry>
std::vector<T> table(int64_t rows, int64_t columns, const Entry& entry) {
  std::vector<T> values(rows * columns);
  for (int64_t n = 0; n < rows * columns; ++n) values[n] = entry(n / columns, n % columns);
  return values;
}

}  // namespace

std::vector<MaskCase> mask_cases(int64_t queries, int64_t keys) {
  using I = int64_t;
  const I offset = keys - queries;
  const I half = keys / 2;
  const I width = std::gcd(keys, 6);
  const PerSample lengths = {keys - 1, half};
  const auto flags = table<uint8_t>(keys + 2, keys, scattered);
  const auto fills =
      table<float>(queries, keys, [](I i, I j) { return scattered(i, j) ? 0 : -1e9F; });
  const auto ids = table<int32_t>(2, keys, [](I b, I j) { return (b + j / 9) % 4 - 1; });
  const auto positions = table<int64_t>(1, keys, [](I, I j) { return j % 50; });
  const std::array<int32_t, 3> parents = {-1, 0, 0};
  const ConstView keep = view(flags.data(), {2, keys});
  const ConstView tokens = view(ids.data(), {2, keys});
  const auto odd_backwards = table<I>(1, keys, [=](I, I j) { return 2 * (keys - j) - 1; });
  const auto stripes = [](I b, I h, I p, I j) { return (p + j) % (b + h + 2) == 0; };

  return {
      {Mask(), [](I, I, I, I) { return true; }},
      {~Mask(), [](I, I, I, I) { return false; }},
      {causal(), [](I, I, I p, I j) { return j <= p; }},
      {causal(true).at({-2, 1}), [=](I b, I, I p, I j) { return j < p - offset + 3 * b - 2; }},
      {window(20, 3) | prefix({2, 5}),
       [](I b, I, I p, I j) { return (p - 20 <= j && j <= p + 3) || j < 2 + 3 * b; }},
      {~chunks(33), [](I, I, I p, I j) { return p / 33 != j / 33; }},
      {padding(lengths, Side::kRight, PaddedQueries::kEmpty).at(offset),
       [=](I b, I, I p, I j) { return j < lengths[b] && p < lengths[b]; }},
      {padding(lengths, Side::kLeft) & query_padding({queries / 2}),
       [=](I b, I, I p, I j) { return j >= keys - lengths[b] && p - offset < queries / 2; }},
      {(causal() & padding(keep)).at(offset),
       [](I b, I, I p, I j) { return j <= p && scattered(b, j); }},
      {padding_mask(tokens), [=](I b, I, I, I j) { return ids[b * keys + j] != 0; }},
      {documents(tokens),
       [=](I b, I, I p, I j) {
         return ids[b * keys + p] >= 0 && ids[b * keys + p] == ids[b * keys + j];
       }},
      {documents_from_position_ids(view(positions.data(), {1, keys})),
       [](I, I, I p, I j) { return p / 50 == j / 50; }},
      {documents_from_cu_seqlens({{0, half, keys}}) & ~documents_from_lengths({{half}}),
       [=](I, I, I p, I j) { return p >= half && j >= half; }},
      {tree(view(parents.data(), {3})),
       [=](I, I, I p, I j) { return j <= p && (p != keys - 1 || j != keys - 2); }},
      {blocks(view(flags.data(), {keys, keys}), 16),
       [](I, I, I p, I j) { return scattered(p / 16, j / 16); }},
      {per_head({window(0), from_dense(view(flags.data(), {queries, keys}))}),
       [=](I, I h, I p, I j) { return h == 0 ? j == p : scattered(p - offset, j); }},
      {~from_additive(view(fills.data(), {queries, keys})),
       [=](I, I, I p, I j) { return !scattered(p - offset, j); }},
      {from_function(stripes), stripes},
      {window(9, 2, 3),
       [](I, I, I p, I j) { return (p - j) % 3 == 0 && p - 27 <= j && j <= p + 6; }},
      {neighborhood({{keys / width, 7, 1, true}, {width, 1}}),
       [=](I, I, I p, I j) { return j <= p && j > p - 7 * width && (p - j) % width == 0; }},
      {causal() & documents_from_lengths({{half, keys - half}}, {{1, queries - 1}}),
       [=](I, I, I p, I j) { return p == offset ? j < half : half <= j && j <= p; }},
      {window(30).select(queries, 2 * keys, {}, odd_backwards),
       [=](I, I, I p, I j) {
         return odd_backwards[j] <= p + keys && odd_backwards[j] >= p + keys - 30;
       }},
  };
}

}  // namespace maskfuse::testing
