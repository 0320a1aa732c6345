// `mask.named(text)`: the same mask, for a caller that spells it another way.
#include "core/text.h"
#include "mask/arguments.h"
#include "mask/rule.h"

namespace maskfuse {
namespace {

class Named final : public Rule {
 public:
  Named(const Mask& operand, std::string text)
      : Rule(Traits::over(operand), {operand}), text_(std::move(text)) {}

  void emit(const Slab& slab, RowList& out) const override { operand().rule().emit(slab, out); }
  Span left_behind(int64_t position) const override {
    return operand().rule().left_behind(position);
  }

  bool outline(const Slab& slab, Bands& out) const override {
    return operand().rule().outline(slab, out);
  }

  void write(Writer& out) const override { out("named", operand(), text_); }
  std::string repr() const override { return text_; }

 private:
  std::string text_;
};

}  // namespace

Mask Mask::named(std::string_view text) const { return make_mask<Named>(*this, printable(text)); }

}  // namespace maskfuse
