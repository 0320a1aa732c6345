#include "core/text.h"
#include "mask/arguments.h"
#include "mask/scan.h"

namespace maskfuse {
namespace {

// Bound the arrays that the function is asked to fill.
constexpr int64_t kPairsPerCall = int64_t{1} << 20;
constexpr int64_t kRowsPerCall = 256;

class Function final : public PositionalRule {
 public:
  explicit Function(SlabFunction function)
      : PositionalRule(function_traits(function)), function_(std::move(function)) {}

  void emit_positions(const Slab& slab, RowList& out) const override {
    const int64_t keys = slab.keys;
    const int64_t step = std::clamp<int64_t>(kPairsPerCall / (keys + 1), 1, kRowsPerCall);
    std::vector<uint8_t> visible(std::min(step, slab.rows) * keys);
    std::vector<Word> bits(ceil_div<int64_t>(keys, kWordBits));
    for (int64_t first = 0; first < slab.rows; first += step) {
      const int64_t rows = std::min(step, slab.rows - first);
      if (keys > 0) {
        function_.fill(slab.sample, slab.head, slab.place(first),
                       view(visible.data(), {rows, keys}));
      }
      for (int64_t row = 0; row < rows; ++row) {
        pack_bytes(visible.data() + row * keys, keys, bits);
        out.add_bits(bits, slab.pool);
        out.end_row();
      }
    }
  }

  void write(Writer& out) const override {
    out("function", function_.by_sample, function_.by_head);
    out.put_function();
  }

  std::string repr() const override { return "from_function(" + printable(function_.name) + ")"; }

 private:
  static Traits function_traits(const SlabFunction& function) {
    Traits traits = Traits().by_place();
    traits.by_sample = function.by_sample;
    traits.by_head = function.by_head;
    traits.is_live = true;
    return traits;
  }

  SlabFunction function_;
};

}  // namespace

Mask from_function(SlabFunction function) {
  if (!function.fill) fail("from_function: the function is empty");
  return make_mask<Function>(std::move(function));
}

Mask from_function(std::function<bool(int64_t, int64_t, int64_t, int64_t)> visible) {
  if (!visible) fail("from_function: the function is empty");
  return from_function(SlabFunction{
      [visible = std::move(visible)](int64_t b, int64_t h, int64_t position, const View& out) {
        for (int64_t row = 0; row < out.shape[0]; ++row) {
          auto* keys = static_cast<uint8_t*>(out.at(row));
          for (int64_t j = 0; j < out.shape[1]; ++j)
            keys[j] = visible(b, h, position + row, j) ? 1 : 0;
        }
      }});
}

}  // namespace maskfuse
