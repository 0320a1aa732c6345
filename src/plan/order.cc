#include "plan/order.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "mask/standing.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

// The grid is cut into columns that run along its outermost axis, and are this wide on the others.
// So 8 queries are 2 × 4 of a plane, and 64 are 16 × 4 of it or 4 × 4 × 4 of a volume.
constexpr int64_t kColumnWidth = 4;

using Axes = std::array<GridAxis, 3>;

bool is_seen_along(const GridAxis& axis) { return axis.size > 1; }

/// A number that the tokens of one column share. Under dilation they also share their residues.
int64_t column_of(int64_t token, const Axes& axes, int64_t along) {
  int64_t column = 0;
  int64_t unit = 1;
  for (int a = 2; a >= 0 && token > 0; --a) {
    const GridAxis& axis = axes[a];
    const int64_t x = token % axis.length;
    const int64_t steps = x / axis.dilation;
    const int64_t across = a == along ? 0 : is_seen_along(axis) ? steps / kColumnWidth : steps;
    column += unit * (x % axis.dilation * axis.length + across);
    unit *= axis.length * axis.length;
    token /= axis.length;
  }
  return column;
}

}  // namespace

std::vector<int32_t> order_queries(const Rule& rule, const MaskShape& shape) {
  Axes axes;
  std::ranges::copy_backward(rule.traits().grid, axes.end());
  const auto along = std::ranges::find_if(axes, is_seen_along) - axes.begin();
  if (shape.batch == 0) return {};
  const int64_t tokens = axes[0].length * axes[1].length * axes[2].length;
  const bool has_columns = along < 3 && (along < 2 || axes[2].dilation > 1) &&
                           (tokens == 0 || tokens == shape.queries || rule.traits().selects);
  if (!has_columns && !rule.traits().selects) return {};
  if (tokens == 0) axes[2].length = kMaxLength;
  const Standing standing(rule, Frame(0, shape.queries, shape.keys));
  const IndexMap& whole = standing.whole_queries.map();
  if (!has_columns && std::ranges::is_sorted(whole.runs(), {}, &IndexMap::Run::value)) return {};

  std::vector<std::tuple<int64_t, int32_t, int32_t>> places;  // Column, token and query.
  places.reserve(shape.queries);
  whole.for_each_run(0, shape.queries, [&](int64_t query, int64_t count, int64_t first) {
    for (int64_t token = first; token < first + count; ++token)
      places.emplace_back(has_columns ? column_of(token, axes, along) : 0, token, query++);
  });
  std::ranges::stable_sort(places);
  std::vector<int32_t> order;
  order.reserve(places.size());
  for (const auto& place : places) order.push_back(std::get<2>(place));
  return order;
}

}  // namespace maskfuse
