#include "core/text.h"
#include "mask/arguments.h"
#include "mask/rule.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

class Chunks final : public PositionalRule {
 public:
  explicit Chunks(int64_t size)
      : PositionalRule(Traits().by_place().with_pattern(size, 3)), size_(size) {}

  void emit_positions(const Slab& slab, RowList& out) const override {
    for (int64_t row = 0; row < slab.rows; ++row) {
      if (const int64_t p = slab.place(row); p >= 0) {
        const int64_t begin = p - p % size_;
        out.add(slab.clip(begin, begin + size_));
      }
      out.end_row();
    }
  }

  Span left_behind(int64_t position) const override {
    return {0, static_cast<int32_t>(position - position % size_)};
  }

  bool outline(const Slab& slab, Bands& out) const override {
    const int64_t size = std::min(size_, 4 * kMaxLength);
    const int64_t first = std::max<int64_t>(slab.place(0), 0) / size * size;
    for (int64_t p = first; p < std::min<int64_t>(slab.place(slab.rows), slab.keys); p += size) {
      out.add(slab, p - slab.offset, p + size - slab.offset, slab.clip(p, p + size));
    }
    return true;
  }

  void write(Writer& out) const override { out("chunks", size_); }
  std::string repr() const override { return concat("chunks(", size_, ")"); }

 private:
  int64_t size_;
};

}  // namespace

Mask chunks(int64_t size) {
  check_at_least("chunks", "size", size, 1);
  return make_mask<Chunks>(size);
}

}  // namespace maskfuse
