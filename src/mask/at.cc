// `mask.at(offset)`: where the queries stand among the keys.
#include "core/text.h"
#include "mask/rule.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

class At final : public Rule {
 public:
  At(const Mask& operand, PerSample offsets)
      : Rule(placed_traits(operand, offsets), {operand}), offsets_(std::move(offsets)) {}

  void emit(const Slab& slab, RowList& out) const override {
    operand().rule().emit(placed(slab), out);
  }

  bool outline(const Slab& slab, Bands& out) const override {
    return operand().rule().outline(placed(slab), out);
  }

  void write(Writer& out) const override { out("at", operand(), offsets_); }

  std::string repr() const override {
    return concat(operand().rule().repr_within(Precedence::kCall), ".at(",
                  offsets_.size() == 1 ? std::to_string(offsets_[0]) : list_text(offsets_), ")");
  }

 private:
  Slab placed(Slab slab) const {
    slab.offset = slab.own(offsets_);
    return slab;
  }

  static Traits placed_traits(const Mask& operand, const PerSample& offsets) {
    const Traits& inner = operand.rule().traits();
    Traits traits;
    traits.per_sample(std::ssize(offsets));
    traits.by_sample &= inner.uses_default_offset;
    if (inner.uses_default_offset || inner.offsets.empty()) traits.offsets = {offsets};
    traits.include("mask.at", inner);
    traits.uses_default_offset = traits.reads_slots = false;
    return traits;
  }

  PerSample offsets_;
};

}  // namespace

Mask Mask::at(int64_t offset) const { return at(PerSample{offset}); }

Mask Mask::at(PerSample offsets) const {
  if (rule_->traits().places_queries) {
    fail("mask.at: ", repr(), " says where its queries stand already. Put the offset on the mask ",
         "that you select from, or leave it out");
  }
  for (const int64_t offset : offsets) {
    if (offset < -kMaxLength || offset > kMaxLength) {
      fail("mask.at: offset is ", offset, "; it must lie within the length limit, ±", kMaxLength);
    }
  }
  return make_mask<At>(*this, std::move(offsets));
}

}  // namespace maskfuse
