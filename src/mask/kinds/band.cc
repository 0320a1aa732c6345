// Masks that show each query the keys around its own position.
#include "core/text.h"
#include "mask/arguments.h"
#include "mask/kinds/stencil.h"
#include "mask/rule.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

// Further than any query can be from any key.
constexpr int64_t kUnbounded = 4 * kMaxLength;

class Everything final : public Rule {
 public:
  Everything() : Rule(Traits()) {}

  void emit(const Slab& slab, RowList& out) const override {
    out.add({0, slab.keys});
    out.end_row();
    out.repeat_row(slab.rows - 1);
  }

  bool outline(const Slab& slab, Bands& out) const override {
    out.add(slab, {0, slab.keys});
    return true;
  }

  void write(Writer& out) const override { out("everything"); }
  std::string repr() const override { return "everything()"; }
};

class Causal final : public PositionalRule {
 public:
  Causal(Traits traits, bool strict) : PositionalRule(std::move(traits)), strict_(strict) {}

  bool outline(const Slab& slab, Bands& out) const override {
    out.add_around(slab, kUnbounded, strict_ ? -1 : 0);
    return true;
  }

  void write(Writer& out) const override {
    traits().keys ? out("subsequent_mask", *traits().keys) : out("causal", strict_);
  }

  std::string repr() const override {
    if (traits().keys) return concat("subsequent_mask(", *traits().keys, ")");
    return strict_ ? "causal(strict=True)" : "causal()";
  }

 private:
  void emit_positions(const Slab& slab, RowList& out) const override {
    for (int64_t row = 0; row < slab.rows; ++row) {
      out.add(slab.clip(0, slab.place(row) + (strict_ ? 0 : 1)));
      out.end_row();
    }
  }

  bool strict_;
};

class Window final : public PositionalRule {
 public:
  Window(int64_t left, int64_t right, int64_t dilation)
      : PositionalRule(window_traits(near(left) + near(right) + 1, near(dilation))),
        left_(left),
        right_(right),
        dilation_(dilation) {}

  Span left_behind(int64_t position) const override {
    const int64_t first_seen = position - near(left_) * near(dilation_);
    return {0, static_cast<int32_t>(std::max<int64_t>(first_seen, 0))};
  }

  bool outline(const Slab& slab, Bands& out) const override {
    out.add_around(slab, near(left_), near(right_));
    return dilation_ == 1;
  }

  void write(Writer& out) const override { out("window", left_, right_, dilation_); }

  std::string repr() const override {
    return concat("window(", left_, right_ == 0 ? "" : concat(", ", right_),
                  dilation_ == 1 ? "" : concat(", dilation=", dilation_), ")");
  }

 private:
  static int64_t near(int64_t distance) { return std::min(distance, kUnbounded); }

  static Traits window_traits(int64_t size, int64_t dilation) {
    Traits traits = Traits().by_place().with_pattern(size * dilation, 3);
    if (dilation > 1) traits.grid = {{.length = 0, .size = size, .dilation = dilation}};
    return traits;
  }

  void emit_positions(const Slab& slab, RowList& out) const override {
    const int64_t step = near(dilation_);
    const int64_t most =
        std::min(near(left_) + near(right_) + 1, ceil_div<int64_t>(slab.keys, step));
    for (int64_t row = 0; row < slab.rows; ++row) {
      const int64_t p = slab.place(row);
      const Span reach = slab.clip(p - near(left_) * step, p + near(right_) * step + 1);
      if (step == 1) {
        out.add(reach);
      } else if (const int64_t first = reach.begin + ((p - reach.begin) % step + step) % step;
                 first < reach.end) {
        add_box(this, {first, {ceil_div(reach.end - first, step), 1, 1}, {step, 1, 1}}, most,
                slab.pool, out);
      }
      out.end_row();
    }
  }

  int64_t left_;
  int64_t right_;
  int64_t dilation_;
};

}  // namespace

Mask::Mask() {
  static const Mask everything = make_mask<Everything>();
  *this = everything;
}

Mask causal(bool strict) {
  // One value each, so that callers who write `causal()` at every layer share its plans.
  static const Mask with_diagonal = make_mask<Causal>(Traits().by_place(), false);
  static const Mask without_diagonal = make_mask<Causal>(Traits().by_place(), true);
  return strict ? without_diagonal : with_diagonal;
}

Mask subsequent_mask(int64_t size) {
  check_length("subsequent_mask", "size", size);
  Traits traits = Traits().by_place().with_keys(size);
  traits.queries = size;
  return make_mask<Causal>(traits, false);
}

Mask window(int64_t left, int64_t right, int64_t dilation) {
  check_at_least("window", "left", left, 0);
  check_at_least("window", "right", right, 0);
  check_at_least("window", "dilation", dilation, 1);
  return make_mask<Window>(left, right, dilation);
}

}  // namespace maskfuse
