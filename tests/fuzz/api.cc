// A libFuzzer target. It turns bytes into masks, shapes, strides and options, good and bad. A call
// must throw maskfuse::Error, or agree with the dense mask and with float64.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <numeric>

#include "choices.h"
#include "maskfuse/maskfuse.h"

namespace maskfuse::fuzz {
namespace {

void require(bool holds, const char* claim, const Mask& mask) {
  if (holds) return;
  std::cerr << "not true of " << mask.repr() << ": " << claim << '\n';
  std::abort();
}

/// Masks whose arguments mostly fit one shape.
class MaskMaker {
 public:
  MaskMaker(Choices& choose, const MaskShape& shape) : choose_(choose), shape_(shape) {}

  Mask expression(int depth) {
    const int64_t form = depth == 0 ? 0 : choose_.below(9);
    if (form < 3) return leaf();
    if (form == 8) return selection(depth - 1);
    const Mask first = expression(depth - 1);
    if (form == 3) return first & expression(depth - 1);
    if (form == 4) return first | expression(depth - 1);
    if (form == 5) return ~first;
    if (form == 6) return first.at(list(samples(), -shape_.keys, shape_.keys));
    std::vector<Mask> heads(size(shape_.heads), first);
    if (!heads.empty()) heads.back() = leaf();
    return per_head(heads);
  }

 private:
  Mask selection(int depth) {
    MaskShape whole = shape_;
    whole.queries += choose_.below(70);
    whole.keys += choose_.below(70);
    const Mask mask = MaskMaker(choose_, whole).expression(depth);
    const std::vector<int64_t> queries = indices(shape_.queries, whole.queries);
    return mask.select(whole.queries, whole.keys, queries, indices(shape_.keys, whole.keys));
  }

  std::vector<int64_t> indices(int64_t count, int64_t length) {
    const int64_t first = choose_.number(0, length);
    const int64_t step = choose_.flag() ? 1 : choose_.below(9);
    std::vector<int64_t> chosen(count);
    for (int64_t n = 0; n < count; ++n)
      chosen[n] = first < 0 ? first : (first % length + n * step) % length;
    return chosen;
  }

  Mask grid() {
    std::vector<GridAxis> axes;
    int64_t left = shape_.keys;
    for (int64_t more = choose_.below(3); more >= 0; --more) {
      const int64_t length = more == 0 ? left : std::gcd(left, 1 + choose_.below(24));
      axes.push_back({length, choose_.number(1, std::max<int64_t>(length / 2, 1)),
                      1 + choose_.below(2), choose_.flag()});
      left /= std::max<int64_t>(length, 1);
    }
    return neighborhood(axes);
  }

  Mask leaf() {
    const int64_t keys = shape_.keys;
    const int64_t rows = samples();
    const int64_t number = choose_.number(0, keys);
    const auto side = static_cast<Side>(choose_.below(2));
    const auto queries = static_cast<PaddedQueries>(choose_.below(2));
    const Extents square = {rows, choose_.flag() ? 1 : size(shape_.heads), size(shape_.queries),
                            size(keys)};
    // clang-format off
    switch (choose_.below(21)) {
      case 0: return causal(choose_.flag());
      case 1: return subsequent_mask(choose_.number(keys, keys));
      case 2: return window(number, choose_.number(0, 70));
      case 3: return chunks(number);
      case 4: return prefix(list(rows, 0, keys));
      case 5: return padding(list(rows, 0, keys), side, queries);
      case 6: return padding(array(2, {rows, square[3]}, 0, 1), side, queries);
      case 7: return padding_mask(array(2, {rows, square[3]}, 0, 2), number % 2);
      case 8: return query_padding(list(rows, 0, shape_.queries), side);
      case 9: return query_padding(array(2, {rows, square[2]}, 0, 1));
      case 10: return documents(array(2, {rows, square[3]}, -1, 3));
      case 11: return documents_from_position_ids(array(2, {rows, square[3]}, -1, 2));
      case 12: return documents_from_lengths(std::vector(rows, list(3, 0, keys / 3)));
      case 13: return documents_from_cu_seqlens({{0, number, choose_.number(keys / 2, keys)}});
      case 14: return tree(array(2, {rows, choose_.below(20)}, -1, 0));
      case 15: return blocks(array(2, {square[3], square[3]}, 0, 1), number);
      case 16: return choose_.flag() ? from_dense(array(4, square, 0, 1))
                                     : from_additive(array(4, square, 0, 0));
      case 17: return window(number, choose_.number(0, 9), choose_.number(1, 70));
      case 18: return grid();
      case 19: return documents_from_lengths(std::vector(rows, list(3, 0, keys / 3)),
                                             {list(3, 0, shape_.queries / 3)});
      default: return from_function([](auto b, auto h, auto p, auto j) { return (b + h + p) % 3 == j % 5; });
    }
    // clang-format on
  }

  int64_t size(int64_t fitting) { return choose_.rarely() ? choose_.below(5) : fitting; }
  int64_t samples() { return choose_.flag() ? 1 : size(shape_.batch); }

  std::vector<int64_t> list(int64_t count, int64_t least, int64_t most) {
    std::vector<int64_t> numbers(count);
    for (int64_t& number : numbers) number = choose_.number(least, most);
    return numbers;
  }

  ConstView array(int rank, Extents shape, int64_t least, int64_t most) {
    const std::vector<int64_t> pattern = list(1 + choose_.below(11), least, most);
    const int64_t run = 1 + choose_.below(40);
    return arrays_.emplace_back(choose_, rank, shape).fill([&](int64_t n) {
      return pattern[n / run % pattern.size()];
    });
  }

  Choices& choose_;
  MaskShape shape_;
  std::deque<Strided<int64_t>> arrays_;
};

void check_inspection(Choices& choose, const Mask& mask, const MaskShape& shape) {
  const auto [batch, heads, queries, keys] = shape;
  std::vector<uint8_t> dense(batch * heads * queries * keys);
  mask.dense(view(dense.data(), {batch, heads, queries, keys}));
  require(mask.count(shape) == std::ranges::count(dense, 1), "count agrees with dense", mask);

  const int64_t cell = 1 + choose.below(100);
  const Extents grid = {batch, heads, (queries + cell - 1) / cell, (keys + cell - 1) / cell};
  Strided<float> shares(choose, 4, grid);
  mask.density(shape, cell, cell, shares.view);
  for (const float share : shares.values) require(share >= 0 && share <= 1, "a share", mask);
}

/// The stored form gives the mask back. Damaged, it gives a sound mask or an Error.
void check_stored(Choices& choose, const Mask& mask, const MaskShape& shape) {
  if (mask.extents().is_live) {
    require(mask.frozen(shape).count(shape) == mask.count(shape), "frozen agrees", mask);
    return;
  }
  std::string bytes = mask.serialise();
  require(deserialise(bytes).count(shape) == mask.count(shape), "it is stored whole", mask);
  if (choose.below(4) > 0) return;
  bytes[choose.below(std::ssize(bytes))] = static_cast<char>(choose.below(256));
  check_inspection(choose, deserialise(bytes), shape);
}

/// The output and every gradient, computed in T. It takes its own copy of the choices.
template <class T>
std::vector<T> attend(Choices choose, const Mask& mask, const MaskShape& shape) {
  const auto [batch, heads, queries, keys] = shape;
  const int64_t kv_heads = choose.flag() ? heads : choose.below(3);
  const int64_t size = choose.below(70);
  const int64_t value_size = choose.below(70);
  const auto wave = [](int64_t n) { return static_cast<T>(n * n % 17 - 8) / 8; };
  std::deque<Strided<T>> inputs;
  std::deque<Strided<T>> results;
  const auto input = [&](int rank, const Extents& axes) {
    return inputs.emplace_back(choose, rank, axes).fill(wave);
  };
  const auto result = [&](int rank, const Extents& axes) {
    return results.emplace_back(choose, rank, axes).view;
  };

  const ConstView q = input(4, {batch, heads, queries, size});
  const ConstView k = input(4, {batch, kv_heads, keys, size});
  const ConstView v = input(4, {batch, kv_heads, keys, value_size});
  const ConstView d_out = input(4, {batch, heads, queries, value_size});
  const View out = result(4, d_out.shape);
  const View lse = result(3, d_out.shape);
  Gradients gradients = {result(4, q.shape), result(4, k.shape), result(4, v.shape)};

  Options options = {.threads = static_cast<int>(choose.below(4))};
  if (choose.flag()) options.scale = choose.fraction();
  if (choose.flag()) options.softcap = 4 * choose.fraction();
  if (choose.flag()) options.dropout = choose.fraction() / 2;
  if (!choose.rarely()) options.seed = choose.number(0, 9);
  if (choose.flag()) options.alibi = inputs.emplace_back(choose, 1, Extents{heads}).view;
  if (choose.flag()) {
    options.sinks = input(1, {heads});
    gradients.d_sinks = result(1, {heads});
  }
  if (choose.flag()) {
    Extents axes = {batch, heads, queries, keys};
    for (int64_t& axis : axes) axis = choose.flag() ? 1 : axis;
    options.bias = input(4, axes);
    gradients.d_bias = result(4, axes);
  }

  attention(q, k, v, mask, out, options, lse);
  attention_backward(q, k, v, mask, {out, lse, d_out}, gradients, options);
  attention_weights(q, k, mask, result(4, {batch, heads, queries, keys}), options);
  std::vector<T> all;
  for (const auto& array : results) all.insert(all.end(), array.values.begin(), array.values.end());
  return all;
}

void check_attention(Choices& choose, const Mask& mask, const MaskShape& shape) {
  const std::vector<std::string> targets = simd_targets();
  set_simd_target(targets[choose.below(std::ssize(targets))]);
  const std::vector<float> got = attend<float>(choose, mask, shape);
  const std::vector<double> expected = attend<double>(choose, mask, shape);
  for (size_t n = 0; n < got.size(); ++n) {
    const double bound = 5e-3 * (1 + std::min(std::abs(expected[n]), 1e9));
    require(got[n] == expected[n] || std::abs(got[n] - expected[n]) <= bound,
            "float32 agrees with float64", mask);
  }
}

void run(Choices choose) {
  MaskShape shape = {choose.below(4), choose.below(4), choose.below(80), choose.below(200)};
  if (choose.flag()) shape.keys = shape.queries;
  const Mask mask = MaskMaker(choose, shape).expression(4);
  if (choose.rarely()) {
    mask.count(
        {choose.number(1, 2), choose.number(1, 2), choose.number(0, 9), choose.number(0, 9)});
  }
  check_inspection(choose, mask, shape);
  check_stored(choose, mask, shape);
  if (choose.flag()) check_attention(choose, mask, shape);
}

}  // namespace
}  // namespace maskfuse::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    maskfuse::fuzz::run(maskfuse::fuzz::Choices({data, size}));
  } catch (const maskfuse::Error&) {
    return 0;  // A refusal is a right answer to bad input.
  }
  return 0;
}
