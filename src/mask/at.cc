// `mask.at(offset)`: where the queries stand among the keys.
#include "core/text.h"
#include "mask/rule.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

class At final : public Rule {
 public:
  At(Mask operand, PerSample offsets)
      : Rule(placed_traits(operand, offsets)),
        operand_(std::move(operand)),
        offsets_(std::move(offsets)) {}

  void emit(const Slab& slab, RowList& out) const override {
    Slab placed = slab;
    placed.offset = slab.own(offsets_);
    operand_.rule().emit(placed, out);
  }

  std::string repr() const override {
    return concat(operand_.rule().repr_within(Precedence::kCall), ".at(",
                  offsets_.size() == 1 ? std::to_string(offsets_[0]) : list_text(offsets_), ")");
  }

 private:
  static Traits placed_traits(const Mask& operand, const PerSample& offsets) {
    const Traits& inner = operand.rule().traits();
    Traits traits;
    traits.per_sample(std::ssize(offsets));
    traits.by_sample &= inner.uses_default_offset;
    if (inner.uses_default_offset || inner.offsets.empty()) traits.offsets = {offsets};
    traits.include("mask.at", inner);
    traits.uses_default_offset = false;
    return traits;
  }

  Mask operand_;
  PerSample offsets_;
};

}  // namespace

Mask Mask::at(int64_t offset) const { return at(PerSample{offset}); }

Mask Mask::at(PerSample offsets) const {
  for (const int64_t offset : offsets) {
    if (offset < -kMaxLength || offset > kMaxLength) {
      fail("mask.at: offset is ", offset, "; it must lie within the length limit, ±", kMaxLength);
    }
  }
  return make_mask<At>(*this, std::move(offsets));
}

}  // namespace maskfuse
