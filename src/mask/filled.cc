#include "mask/filled.h"

#include "core/text.h"
#include "mask/rule.h"

namespace maskfuse {
namespace {

class Filled final : public Rule {
 public:
  Filled(Mask operand, PerSample lengths)
      : Rule(filled_traits(operand, lengths)),
        operand_(std::move(operand)),
        lengths_(std::move(lengths)) {}

  void emit(const Slab& slab, RowList& out) const override {
    const Span used = slab.clip(0, slab.own(lengths_));
    Slab own = slab;
    own.unused = slab.keys - used.end;
    if (own.unused == 0) return operand_.rule().emit(own, out);
    RowList rows;
    operand_.rule().emit(own, rows);
    for (int64_t row = 0; row < slab.rows; ++row) {
      for (const Span& span : rows[row]) {
        out.add({span.begin, std::min(span.end, used.end), span.origin});
      }
      out.end_row();
    }
  }

  std::string repr() const override {
    return concat("filled(", operand_.repr(), ", ", list_text(lengths_), ")");
  }

 private:
  static Traits filled_traits(const Mask& operand, const PerSample& lengths) {
    Traits traits = Traits().per_sample(std::ssize(lengths));
    traits.include("KVCache.attend", operand.rule().traits());
    return traits;
  }

  Mask operand_;
  PerSample lengths_;
};

}  // namespace

Mask filled(const Mask& mask, PerSample lengths) {
  return make_mask<Filled>(mask, std::move(lengths));
}

}  // namespace maskfuse
