#include "core/text.h"
#include "mask/arguments.h"
#include "mask/kinds/dense.h"

namespace maskfuse {
namespace {

class Blocks final : public Rule {
 public:
  Blocks(ScannedArray layout, int64_t size, std::string text)
      : Rule(layout.traits(layout.shape).positional()),
        layout_(std::move(layout)),
        size_(size),
        text_(std::move(text)) {}

  void emit(const Slab& slab, RowList& out) const override {
    check_covers(3, slab.keys - 1, "key");
    for (int64_t row = 0; row < slab.rows; ++row) {
      const int64_t p = slab.position(row);
      if (!slab.is_key(p)) {
        out.end_row();
      } else if (row > 0 && p % size_ != 0) {
        out.repeat_row();
      } else {
        check_covers(2, p, "query");
        emit_block_row(p / size_, slab, out);
      }
    }
  }

  std::string repr() const override { return text_; }

 private:
  void check_covers(int axis, int64_t position, std::string_view what) const {
    if (position >= layout_.shape[axis] * size_) {
      fail("blocks: layout has ", layout_.shape[axis], " ", what, " blocks of size ", size_,
           ", but a ", what, " stands at position ", position, "; it needs at least ",
           position / size_ + 1);
    }
  }

  void emit_block_row(int64_t block, const Slab& slab, RowList& out) const {
    for (const Span& span : layout_.table.rows[layout_.row_index(slab, block)]) {
      for_each_interval(span, layout_.table.pool.words().data(), [&](int64_t begin, int64_t end) {
        out.add(slab.clip(begin * size_, end * size_));
      });
    }
    out.end_scattered_row(slab.pool);
  }

  ScannedArray layout_;
  int64_t size_;
  std::string text_;
};

}  // namespace

Mask blocks(const ConstView& layout, int64_t size) {
  check_at_least("blocks", "size", size, 1);
  check_length("blocks", "size", size);
  const ConstView axes = mask_axes("blocks", "layout", layout);
  return make_mask<Blocks>(
      ScannedArray{axes.shape, scan("blocks", axes, Encoding::kZeroOrOne, false)}, size,
      concat("blocks(", array_text(layout), ", ", size, ")"));
}

}  // namespace maskfuse
