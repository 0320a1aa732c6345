#include "mask/filled.h"

#include "core/text.h"
#include "mask/rule.h"

namespace maskfuse {
namespace {

constexpr std::string_view kAttend = "KVCache.attend";

class Filled final : public Rule {
 public:
  Filled(const Mask& operand, std::vector<CachedSample> samples)
      : Rule(filled_traits(operand, samples), {operand}), samples_(std::move(samples)) {}

  void place(const Frame& frame, Standing& standing) const override {
    Rule::place(filled_in(frame), standing);
  }

  void emit(const Slab& slab, RowList& out) const override {
    const CachedSample& sample = slab.own(samples_);
    const Slab own = filled_in(slab);
    const Span freed = sample.freed;
    if (own.filling.length == slab.keys && freed.end == 0) return operand().rule().emit(own, out);
    RowList rows;
    operand().rule().emit(own, rows);
    for (int64_t row = 0; row < slab.rows; ++row) {
      for (const Span& span : rows[row]) {
        if (slab.place(row) >= sample.first_query)
          refuse_any(span.within(freed.begin, freed.end), own, row);
        out.add(span.within(0, freed.begin));
        out.add(span.within(freed.end, own.filling.length));
      }
      out.end_row();
    }
  }

  bool outline(const Slab& slab, Bands& out) const override {
    const Slab own = filled_in(slab);
    const Span freed = slab.own(samples_).freed;
    const size_t first = out.all.size();
    if (!operand().rule().outline(own, out)) return false;
    const size_t second = out.all.size();
    out.add(slab, slab.clip(0, own.filling.length));
    return out.intersect(slab, first, second) &&
           std::ranges::none_of(std::span(out.all).subspan(first), [&](const Band& band) {
             const Span lost =
                 band.seen_by_any(band.first, band.end).within(freed.begin, freed.end);
             return lost.begin < lost.end;
           });
  }

  void write(Writer&) const override {
    fail("mask.serialise: a cache's mask is for one step; store the mask that it was given");
  }

  std::string repr() const override { return concat("<", operand().repr(), " over a cache>"); }

 private:
  static Traits filled_traits(const Mask& operand, std::span<const CachedSample> samples) {
    Traits traits = Traits::over(operand);
    traits.per_sample(std::ssize(samples));
    for (PerSample& offsets : traits.offsets) {
      if (offsets.size() == 1) continue;
      PerSample chosen;
      for (const CachedSample& sample : samples) chosen.push_back(offsets[sample.index]);
      offsets = std::move(chosen);
    }
    return traits;
  }

  static void refuse_any(const Span& freed, const Slab& slab, int64_t row) {
    if (freed.begin >= freed.end) return;
    for_each_interval(freed, slab.pool.words().data(), [&](int64_t key, int64_t /*end*/) {
      fail(kAttend, ": the query in slot ", slab.place(row), " of sample ", slab.sample,
           " sees key ", key,
           ", which the cache's mask has let go; attend to the rows of the last append");
    });
  }

  template <class Sample>
  Sample filled_in(Sample frame) const {
    const CachedSample& sample = frame.own(samples_);
    frame.sample = sample.index;
    frame.filling = sample.filling;
    frame.filling.length = std::min<int64_t>(frame.filling.length, frame.keys);
    return frame;
  }

  std::vector<CachedSample> samples_;
};

bool are_alike(std::span<const CachedSample> samples) {
  return std::ranges::all_of(samples, [&](CachedSample sample) {
    sample.index = samples[0].index;
    return sample == samples[0];
  });
}

}  // namespace

Mask filled(const Mask& mask, std::vector<CachedSample> samples) {
  const Traits& traits = mask.rule().traits();
  // One planned row then serves the whole batch.
  if (samples.size() > 1 && !traits.by_sample && traits.batch == 1 && are_alike(samples))
    samples.resize(1);
  PerSample offsets;
  offsets.reserve(samples.size());
  for (const CachedSample& sample : samples) offsets.push_back(sample.offset);
  const Mask result = make_mask<Filled>(mask, std::move(samples));
  return traits.places_queries ? result : result.at(std::move(offsets));
}

}  // namespace maskfuse
