#include <cmath>
#include <limits>

#include "backends/reference/reference.h"
#include "backends/reference/softmax_row.h"
#include "core/elements.h"

namespace maskfuse::reference {

void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse, const cuda::Context& /*context*/) {
  constexpr double kEmpty = -std::numeric_limits<double>::infinity();
  const auto [batch, heads, queries, value_size] = out.shape;
  for (int64_t task = 0; task < batch * heads * queries; ++task) {
    const int64_t b = task / queries / heads;
    const int64_t h = task / queries % heads;
    const int64_t i = task % queries;
    double peak = std::numeric_limits<double>::lowest();
    for (const ConstView& part : lses) peak = std::max(peak, get(part, b, h, i));
    double total = 0.0;
    for (const ConstView& part : lses) total += std::exp(get(part, b, h, i) - peak);

    std::vector<double> sum(value_size);
    for (size_t part = 0; part < outs.size(); ++part) {
      const double part_lse = get(lses[part], b, h, i);
      if (part_lse == kEmpty) continue;
      add_scaled(sum, std::exp(part_lse - peak) / total, read_row(outs[part], b, h, i));
    }
    write_row(sum, out, b, h, i);
    put(peak + std::log(total), lse, b, h, i);
  }
}

}  // namespace maskfuse::reference
