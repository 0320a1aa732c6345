#include "plan/order.h"

#include <algorithm>
#include <array>

namespace maskfuse {
namespace {

// The grid is cut into columns that run along its outermost axis, and are this wide on the others.
// So 8 queries are 2 × 4 of a plane, and 64 are 16 × 4 of it or 4 × 4 × 4 of a volume.
constexpr int64_t kColumnWidth = 4;

/// Coordinates that share a residue under dilation.
struct Stretch {
  int64_t first;
  int64_t count;
};

std::vector<Stretch> stretches(const GridAxis& axis, int64_t width) {
  std::vector<Stretch> all;
  for (int64_t residue = 0; residue < std::min(axis.dilation, axis.length); ++residue) {
    for (int64_t x = residue; x < axis.length; x += width * axis.dilation)
      all.push_back({x, std::min(width, (axis.length - x - 1) / axis.dilation + 1)});
  }
  return all;
}

}  // namespace

std::vector<int32_t> order_queries(std::span<const GridAxis> grid, int64_t queries) {
  const auto is_seen_along = [](const GridAxis& axis) { return axis.size > 1; };
  std::array<GridAxis, 3> axes;
  std::ranges::copy_backward(grid, axes.end());
  if (axes[2].length == 0) axes[2].length = queries;
  const auto along = std::ranges::find_if(axes, is_seen_along) - axes.begin();
  const int64_t tokens = axes[0].length * axes[1].length * axes[2].length;
  if (along == 3 || (along == 2 && axes[2].dilation == 1) || tokens != queries) return {};

  std::array<std::vector<Stretch>, 3> cuts;
  for (int a = 0; a < 3; ++a)
    cuts[a] = stretches(axes[a], a == along ? tokens : is_seen_along(axes[a]) ? kColumnWidth : 1);
  std::vector<int32_t> order;
  order.reserve(tokens);
  const auto add_column = [&](const Stretch& x, const Stretch& y, const Stretch& z) {
    for (int64_t i = 0; i < x.count; ++i) {
      for (int64_t j = 0; j < y.count; ++j) {
        const int64_t line =
            (x.first + i * axes[0].dilation) * axes[1].length + y.first + j * axes[1].dilation;
        for (int64_t k = 0; k < z.count; ++k)
          order.push_back(
              static_cast<int32_t>(line * axes[2].length + z.first + k * axes[2].dilation));
      }
    }
  };
  for (const Stretch& x : cuts[0]) {
    for (const Stretch& y : cuts[1]) {
      for (const Stretch& z : cuts[2]) add_column(x, y, z);
    }
  }
  return order;
}

}  // namespace maskfuse
