#include "core/text.h"
#include "mask/arguments.h"
#include "mask/kinds/dense.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

class Blocks final : public PositionalRule {
 public:
  Blocks(ScannedArray layout, int64_t size, std::string text)
      : PositionalRule(block_traits(layout, size)),
        layout_(std::move(layout)),
        size_(size),
        text_(std::move(text)) {}

  void emit_positions(const Slab& slab, RowList& out) const override {
    check_covers(3, slab.keys - 1, "key");
    for (int64_t row = 0; row < slab.rows; ++row) {
      const int64_t p = slab.place(row);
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

  void write(Writer& out) const override {
    out("blocks", size_, text_);
    layout_.write(out);
  }

  std::string repr() const override { return text_; }

 private:
  static Traits block_traits(const ScannedArray& layout, int64_t size) {
    Traits traits = layout.traits(layout.shape).by_place();
    traits.filled_keys = layout.shape[3] * size;
    return traits;
  }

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

Mask read_blocks(Reader& in) {
  const int64_t size = in.number(1, kMaxLength);
  std::string text = in.text();
  ScannedArray layout = ScannedArray::read(in);
  return make_mask<Blocks>(std::move(layout), size, std::move(text));
}

}  // namespace maskfuse
