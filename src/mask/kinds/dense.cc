// Masks given as arrays. They are scanned into spans, so they skip work like any other.
#include "mask/kinds/dense.h"
#include "core/checks.h"
#include "core/text.h"
#include "mask/arguments.h"

namespace maskfuse {
namespace {

class Dense final : public Rule {
 public:
  Dense(const Extents& shape, ScannedArray array, std::string text)
      : Rule(dense_traits(shape, array.shape)),
        shape_(shape),
        array_(std::move(array)),
        text_(std::move(text)) {}

  void emit(const Slab& slab, RowList& out) const override {
    const int64_t distinct = traits().by_query ? slab.rows : 1;
    for (int64_t row = 0; row < distinct; ++row) {
      const int64_t index = array_.row_index(slab, slab.first + row);
      if (array_.shape[3] != 1) {
        array_.table.emit_row(index, slab, out);
        continue;
      }
      if (array_.table.contains(index, 0)) out.add({0, slab.keys});
      out.end_row();
    }
    out.repeat_row(slab.rows - distinct);
  }

  void write(Writer& out) const override {
    out("dense", text_);
    array_.write(out);
    for (const int64_t size : shape_) out(size);
  }

  std::string repr() const override { return text_; }

 private:
  Extents shape_;
  ScannedArray array_;
  std::string text_;
};

BiasMask from_array(std::string_view call, const ConstView& array, Encoding encoding) {
  const ConstView given = mask_axes(call, "array", array);
  const ConstView axes = without_repeats(given);
  Table table = scan(call, axes, encoding, axes.shape[2] == 1);
  const bool adds = table.adds;
  const double gap = table.gap;
  return {dense_mask(given.shape, {axes.shape, std::move(table)},
                     std::string(call) + "(" + array_text(array) + ")"),
          adds, gap};
}

}  // namespace

void ScannedArray::write(Writer& out) const {
  out(shape[0], shape[1], shape[2], shape[3], table.key_only);
  table.write(out);
}

ScannedArray ScannedArray::read(Reader& in) {
  const Extents shape = {in.number(0, INT64_MAX), in.number(0, INT64_MAX), in.length(),
                         in.length()};
  Table table = Table::read(in, shape[3], in.flag());
  const double rows =
      static_cast<double>(shape[0]) * static_cast<double>(shape[1]) * static_cast<double>(shape[2]);
  in.check(rows == static_cast<double>(table.rows.size()), "an array lacks rows");
  in.check(!table.key_only || shape[2] == 1, "an array has too many rows");
  return {shape, std::move(table)};
}

Mask read_dense(Reader& in) {
  std::string text = in.text();
  ScannedArray array = ScannedArray::read(in);
  Extents shape;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    shape[axis] = axis < 2 ? in.number(0, INT64_MAX) : in.length();
    in.check(array.shape[axis] == 1 || array.shape[axis] == shape[axis], "an array has two shapes");
  }
  return dense_mask(shape, std::move(array), std::move(text));
}

ConstView without_repeats(ConstView array, int axes) {
  for (int axis = 0; axis < axes && !array.empty(); ++axis) {
    if (array.strides[axis] == 0) array.shape[axis] = 1;
  }
  return array;
}

Traits dense_traits(const Extents& given, const Extents& scanned) {
  Traits traits = ScannedArray{scanned}.traits(given);
  traits.by_query = scanned[2] != 1;
  if (given[2] != 1) traits.queries = given[2];
  if (given[3] != 1) traits.keys = given[3];
  return traits;
}

Mask dense_mask(const Extents& shape, ScannedArray array, std::string text) {
  return make_mask<Dense>(shape, std::move(array), std::move(text));
}

Mask from_dense(const ConstView& array) {
  return from_array("from_dense", array, Encoding::kZeroOrOne).mask;
}

Mask from_additive(const ConstView& array) {
  if (array.dtype == DType::kBool) {
    fail<TypeError>("from_additive: array has dtype bool; use from_dense for it");
  }
  return from_array("from_additive", array, Encoding::kAdditive).mask;
}

BiasMask from_bias(const ConstView& array, bool hide_fills) {
  Argument("from_bias", "array", array).is_floating();
  return from_array("from_bias", array, hide_fills ? Encoding::kFilledBias : Encoding::kBias);
}

}  // namespace maskfuse
