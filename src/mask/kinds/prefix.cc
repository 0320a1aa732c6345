#include "core/text.h"
#include "mask/arguments.h"
#include "mask/rule.h"

namespace maskfuse {
namespace {

class Prefix final : public PositionalRule {
 public:
  explicit Prefix(PerSample lengths)
      : PositionalRule(Traits().per_sample(std::ssize(lengths)).with_pattern(longest(lengths), 2)),
        lengths_(std::move(lengths)) {}

  // A prefix may be longer than the keys: four sink tokens are a rule from the first step on.
  void emit_positions(const Slab& slab, RowList& out) const override {
    out.add(slab.clip(0, slab.own(lengths_)));
    out.end_row();
    out.repeat_row(slab.rows - 1);
  }

  Span left_behind(int64_t /*position*/) const override {
    return {static_cast<int32_t>(longest(lengths_)), INT32_MAX};
  }

  bool outline(const Slab& slab, Bands& out) const override {
    out.add(slab, slab.clip(0, slab.own(lengths_)));
    return true;
  }

  void write(Writer& out) const override { out("prefix", lengths_); }
  std::string repr() const override { return concat("prefix(", list_text(lengths_), ")"); }

 private:
  PerSample lengths_;
};

}  // namespace

Mask prefix(PerSample lengths) {
  check_lengths("prefix", "lengths", lengths);
  return make_mask<Prefix>(std::move(lengths));
}

}  // namespace maskfuse
