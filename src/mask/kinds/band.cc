// Masks that show each query one interval around its own position.
#include "mask/arguments.h"
#include "mask/rule.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

// Further than any query can be from any key.
constexpr int64_t kUnbounded = 4 * kMaxLength;

/// p − left <= j <= p + right.
class Band final : public Rule {
 public:
  Band(Traits traits, int64_t left, int64_t right, std::string text)
      : Rule(std::move(traits)),
        left_(std::min(left, kUnbounded)),
        right_(std::min(right, kUnbounded)),
        text_(std::move(text)) {}

  void emit(const Slab& slab, RowList& out) const override {
    for (int64_t row = 0; row < slab.rows; ++row) {
      const int64_t p = slab.position(row);
      out.add(slab.clip(p - left_, p + right_ + 1));
      out.end_row();
    }
  }

  std::string repr() const override { return text_; }

 private:
  int64_t left_;
  int64_t right_;
  std::string text_;
};

}  // namespace

Mask::Mask() {
  static const Mask everything = make_mask<Band>(Traits(), kUnbounded, kUnbounded, "everything()");
  *this = everything;
}

Mask causal(bool strict) {
  // One value each, so that callers who write `causal()` at every layer share its plans.
  static const Mask with_diagonal =
      make_mask<Band>(Traits().positional(), kUnbounded, 0, "causal()");
  static const Mask without_diagonal =
      make_mask<Band>(Traits().positional(), kUnbounded, -1, "causal(strict=True)");
  return strict ? without_diagonal : with_diagonal;
}

Mask subsequent_mask(int64_t size) {
  check_length("subsequent_mask", "size", size);
  Traits traits = Traits().positional().with_keys(size);
  traits.queries = size;
  return make_mask<Band>(traits, kUnbounded, 0, "subsequent_mask(" + std::to_string(size) + ")");
}

Mask window(int64_t left, int64_t right) {
  check_at_least("window", "left", left, 0);
  check_at_least("window", "right", right, 0);
  const std::string sizes = std::to_string(left) + (right == 0 ? "" : ", " + std::to_string(right));
  return make_mask<Band>(Traits().positional(), left, right, "window(" + sizes + ")");
}

}  // namespace maskfuse
