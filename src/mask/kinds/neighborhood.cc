// Tokens on a grid, each of which sees a box of its neighbours.
#include "core/text.h"
#include "mask/arguments.h"
#include "mask/kinds/stencil.h"
#include "mask/rule.h"

namespace maskfuse {
namespace {

constexpr std::string_view kNeighborhood = "neighborhood";

/// The first coordinate that coordinate x sees, and how many.
std::pair<int64_t, int64_t> window_on(const GridAxis& axis, int64_t x) {
  const int64_t residue = x % axis.dilation;
  const int64_t rank = x / axis.dilation;
  if (axis.causal) {
    const int64_t count = std::min(axis.size, rank + 1);
    return {x - (count - 1) * axis.dilation, count};
  }
  const int64_t alike = ceil_div(axis.length - residue, axis.dilation);
  const int64_t first = std::clamp<int64_t>(rank - axis.size / 2, 0, alike - axis.size);
  return {residue + first * axis.dilation, axis.size};
}

class Neighborhood final : public PositionalRule {
 public:
  explicit Neighborhood(Traits traits) : PositionalRule(std::move(traits)) {}

  void write(Writer& out) const override {
    out("neighborhood", std::ssize(axes()));
    for (const GridAxis& axis : axes()) out(axis.length, axis.size, axis.dilation, axis.causal);
  }

  std::string repr() const override {
    const auto listed = [&](auto GridAxis::* member) {
      std::vector<int64_t> values;
      for (const GridAxis& axis : axes()) values.push_back(axis.*member);
      return values;
    };
    std::string text = concat("neighborhood(", list_text(listed(&GridAxis::length)), ", ",
                              list_text(listed(&GridAxis::size)));
    if (const auto dilations = listed(&GridAxis::dilation); std::ranges::max(dilations) > 1) {
      text += ", dilation=" + list_text(dilations);
    }
    if (std::ranges::any_of(axes(), &GridAxis::causal)) {
      for (const GridAxis& axis : axes())
        text +=
            concat(&axis == axes().data() ? ", causal=[" : ", ", axis.causal ? "True" : "False");
      text += ']';
    }
    return text + ")";
  }

 private:
  const std::vector<GridAxis>& axes() const { return traits().grid; }

  void emit_positions(const Slab& slab, RowList& out) const override {
    const GridAxis& outer = axes().front();
    const int64_t most = std::min(outer.size, ceil_div(outer.length, outer.dilation));
    for (int64_t row = 0; row < slab.rows; ++row) {
      if (const int64_t p = slab.place(row); p >= 0 && p < *traits().keys) {
        add_box(this, box_around(p), most, slab.pool, out);
      }
      out.end_row();
    }
  }

  Box box_around(int64_t p) const {
    Box box;
    int64_t step = 1;
    for (size_t a = axes().size(); a-- > 0;) {
      const GridAxis& axis = axes()[a];
      const auto [first, count] = window_on(axis, p % axis.length);
      box.first += first * step;
      box.counts[a] = count;
      box.strides[a] = axis.dilation * step;
      p /= axis.length;
      step *= axis.length;
    }
    return box;
  }
};

}  // namespace

Mask neighborhood(std::vector<GridAxis> axes) {
  if (axes.empty() || axes.size() > 3) {
    fail(kNeighborhood, ": shape has ", axes.size(), " axes; it must have 1 to 3");
  }
  int64_t tokens = 1;
  for (const GridAxis& axis : axes) {
    for (const auto& [name, value] : {std::pair("a length in shape", axis.length),
                                      {"size", axis.size},
                                      {"dilation", axis.dilation}}) {
      check_at_least(kNeighborhood, name, value, 1);
      check_length(kNeighborhood, name, value);
    }
    check_length(kNeighborhood, "the number of tokens", tokens *= axis.length);
    if (!axis.causal && axis.size * axis.dilation > axis.length) {
      fail(kNeighborhood, ": size ", axis.size, " with dilation ", axis.dilation,
           " does not fit an axis of ", axis.length,
           "; size · dilation must be at most the axis's length");
    }
  }
  Traits traits = Traits().by_place().with_keys(tokens);
  traits.grid = std::move(axes);
  return make_mask<Neighborhood>(std::move(traits));
}

}  // namespace maskfuse
