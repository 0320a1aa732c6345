// Masks that hold a function, with its answers taken once.
#include "core/text.h"
#include "mask/kinds/dense.h"

namespace maskfuse {
namespace {

/// Has the rows of an array, and the positions of the mask that the array was made from.
class Frozen final : public Rule {
 public:
  Frozen(const Mask& live, const Mask& array)
      : Rule(frozen_traits(live, array), {live}), array_(array) {}

  void emit(const Slab& slab, RowList& out) const override { array_.rule().emit(slab, out); }
  void write(Writer& out) const override { out("frozen", operand(), array_); }
  std::string repr() const override { return operand().repr(); }
  Precedence precedence() const override { return operand().rule().precedence(); }

 private:
  static Traits frozen_traits(const Mask& live, const Mask& array) {
    Traits traits = live.rule().traits();
    traits.include("mask.frozen", array.rule().traits());
    traits.is_live = array.extents().is_live;
    traits.depth = std::max(traits.depth, live.rule().traits().depth + 1);
    return traits;
  }

  Mask array_;
};

Mask as_array(std::string_view call, const Mask& mask, const MaskShape& shape) {
  check_fits(call, mask, shape);
  const Extents distinct = distinct_rows(mask.rule(), shape);
  return dense_mask({distinct[0], distinct[1], shape.queries, shape.keys},
                    {distinct, tabulate(mask.rule(), shape)},
                    concat("from_dense(<", shape.queries, "x", shape.keys, ">)"));
}

}  // namespace

Mask Mask::frozen(const MaskShape& shape) const {
  return extents().is_live ? make_mask<Frozen>(*this, as_array("attention", *this, shape)) : *this;
}

Mask from_function(SlabFunction function, const MaskShape& shape) {
  const Mask live = from_function(std::move(function));
  std::string text = live.repr();
  text.insert(text.size() - 1, concat(", ", shape.queries, ", ", shape.keys));
  return as_array("from_function", live, shape).named(text);
}

Mask read_frozen(Reader& in) {
  const Mask live = in.mask();
  const Mask array = in.mask();
  in.check(!array.rule().traits().places, "its answers are no array");
  return make_mask<Frozen>(live, array);
}

}  // namespace maskfuse
