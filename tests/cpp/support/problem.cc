#include "support/problem.h"

#include <cmath>
#include <numeric>

namespace maskfuse::testing {

Problem::Problem(const Sizes& sizes, DType dtype, Layout layout)
    : sizes(sizes),
      layout(layout),
      q(dtype, {kBatch, kHeads, sizes.queries, sizes.head_size}, layout),
      k(dtype, {kBatch, sizes.kv_heads, sizes.keys, sizes.head_size}, layout),
      v(dtype, {kBatch, sizes.kv_heads, sizes.keys, sizes.value_size}, layout),
      d_out(dtype, {kBatch, kHeads, sizes.queries, sizes.value_size}, layout) {
  std::mt19937 random(sizes.queries + sizes.keys);
  for (Array* array : {&q, &k, &v, &d_out}) array->randomize(random);
}

Results Problem::run(const Mask& mask, const Options& options) const {
  const auto blank = [&](const Array& like) {
    const Extents shape = like.view().shape;
    return Array(like.view().dtype, {shape.begin(), shape.end()}, layout);
  };
  const DType wide = q.view().dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  Array lse(wide, {kBatch, kHeads, sizes.queries}, layout);
  Array out = blank(d_out), d_q = blank(q), d_k = blank(k), d_v = blank(v);
  attention(q.view(), k.view(), v.view(), mask, out.view(), options, lse.view());
  attention_backward(q.view(), k.view(), v.view(), mask, {out.view(), lse.view(), d_out.view()},
                     {d_q.view(), d_k.view(), d_v.view()}, options);
  return {out.values(), lse.values(), d_q.values(), d_k.values(), d_v.values()};
}

Results Problem::expected(const MaskCase& mask, const Array* bias) const {
  const auto [queries, keys, size, value_size, kv_heads] = sizes;
  const std::vector<double> qs = q.values(), ks = k.values(), vs = v.values(), ds = d_out.values();
  const auto zeros = [](size_t count) { return std::vector<double>(count); };
  Results r = {zeros(ds.size()), {}, zeros(qs.size()), zeros(ks.size()), zeros(vs.size())};
  const auto dot = [](const double* x, const double* y, int64_t count) {
    return std::inner_product(x, x + count, y, 0.0);
  };
  const auto add = [](double* sum, double factor, const double* x, int64_t count) {
    for (int64_t c = 0; c < count; ++c) sum[c] += factor * x[c];
  };
  const double scale = 1 / std::sqrt(size);

  for (int64_t row = 0; row < kBatch * kHeads * queries; ++row) {
    const int64_t b = row / queries / kHeads, h = row / queries % kHeads, i = row % queries;
    const int64_t first_key = (b * kv_heads + h * kv_heads / kHeads) * keys;
    const double* query = &qs[row * size];
    const double* upstream = &ds[row * value_size];
    double* out = &r.out[row * value_size];

    std::vector<std::pair<int64_t, double>> weights;
    double total = 0;
    for (int64_t j = 0; j < keys; ++j) {
      if (!mask.visible(b, h, i + keys - queries, j)) continue;
      const double score = scale * dot(query, &ks[(first_key + j) * size], size);
      weights.emplace_back(first_key + j, std::exp(score + (bias ? (*bias)(i, j) : 0)));
      total += weights.back().second;
    }
    r.lse.push_back(std::log(total));
    for (const auto& [key, weight] : weights) {
      add(out, weight / total, &vs[key * value_size], value_size);
    }
    const double baseline = dot(upstream, out, value_size);
    for (const auto& [key, weight] : weights) {
      const double d_weight = dot(upstream, &vs[key * value_size], value_size);
      const double d_product = scale * weight / total * (d_weight - baseline);
      add(&r.d_q[row * size], d_product, &ks[key * size], size);
      add(&r.d_k[key * size], d_product, query, size);
      add(&r.d_v[key * value_size], weight / total, upstream, value_size);
    }
  }
  return r;
}

}  // namespace maskfuse::testing
