#include "core/text.h"
#include "mask/rule.h"

namespace maskfuse {
namespace {

class PerHead final : public Rule {
 public:
  explicit PerHead(const std::vector<Mask>& masks) : Rule(traits_over(masks), masks) {}

  void emit(const Slab& slab, RowList& out) const override {
    operands()[operands().size() == 1 ? 0 : slab.head].rule().emit(slab, out);
  }

  Span left_behind(int64_t position) const override {
    return left_behind_by_all(operands(), position);
  }

  void write(Writer& out) const override { out("per_head", operands()); }

  std::string repr() const override {
    std::string text;
    for (const Mask& mask : operands()) text += (text.empty() ? "" : ", ") + mask.repr();
    return "per_head([" + text + "])";
  }

 private:
  static Traits traits_over(const std::vector<Mask>& masks) {
    Traits traits;
    traits.heads = std::ssize(masks);
    traits.by_head = masks.size() > 1;
    for (const Mask& mask : masks) traits.include("per_head", mask.rule().traits());
    return traits;
  }
};

}  // namespace

Mask per_head(const std::vector<Mask>& masks) {
  if (masks.empty()) fail("per_head: masks is empty; give one mask for each query head");
  return make_mask<PerHead>(masks);
}

}  // namespace maskfuse
