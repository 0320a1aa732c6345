#include "mask/filled.h"

#include "core/text.h"
#include "mask/rule.h"

namespace maskfuse {
namespace {

class Filled final : public Rule {
 public:
  Filled(const Mask& operand, std::vector<Filling> fillings)
      : Rule(filled_traits(operand, std::ssize(fillings)), {operand}),
        fillings_(std::move(fillings)) {}

  void place(const Frame& frame, Standing& standing) const override {
    Rule::place(filled_in(frame), standing);
  }

  void emit(const Slab& slab, RowList& out) const override {
    const Slab own = filled_in(slab);
    if (own.filling.length == slab.keys) return operand().rule().emit(own, out);
    RowList rows;
    operand().rule().emit(own, rows);
    for (int64_t row = 0; row < slab.rows; ++row) {
      for (const Span& span : rows[row]) out.add(span.within(0, own.filling.length));
      out.end_row();
    }
  }

  void write(Writer&) const override {
    fail("mask.serialise: a cache's mask is for one step; store the mask that it was given");
  }

  std::string repr() const override { return concat("<", operand().repr(), " over a cache>"); }

 private:
  static Traits filled_traits(const Mask& operand, int64_t samples) {
    Traits traits = Traits().per_sample(samples);
    traits.include("KVCache.attend", operand.rule().traits());
    return traits;
  }

  template <class Sample>
  Sample filled_in(Sample sample) const {
    sample.filling = sample.own(fillings_);
    sample.filling.length = std::min<int64_t>(sample.filling.length, sample.keys);
    return sample;
  }

  std::vector<Filling> fillings_;
};

}  // namespace

Mask filled(const Mask& mask, std::vector<Filling> fillings, PerSample offsets) {
  const Mask result = make_mask<Filled>(mask, std::move(fillings));
  return mask.rule().traits().places_queries ? result : result.at(std::move(offsets));
}

}  // namespace maskfuse
