#include "plan/outline.h"

#include "mask/standing.h"
#include "mask/table.h"

namespace maskfuse {

std::shared_ptr<const Outline> Outline::of(const Mask& mask, const MaskShape& shape) {
  const Rule& rule = mask.rule();
  const Extents distinct = distinct_rows(rule, shape);
  if (distinct[1] != 1 || distinct[2] == 0) return nullptr;
  const auto outline = rule.plans().get<Outline>({distinct[0], 1, shape.queries, shape.keys}, [&] {
    return Outline(rule, {distinct[0], 1, shape.queries, shape.keys});
  });
  return outline->starts_.empty() ? nullptr : outline;
}

Outline::Outline(const Rule& rule, const MaskShape& shape)
    : shape_(shape), rows_(static_cast<int32_t>(distinct_rows(rule, shape)[2])) {
  const auto check_bytes = [&] {
    check_plan_bytes(static_cast<double>(shape.batch) * rows_ *
                     static_cast<double>(sizeof(Row) + layers_ * sizeof(Span)));
  };
  check_bytes();
  starts_.reserve(shape.batch * kMaxLayers + 1);
  bands_.reserve(shape.batch);
  BitPool no_bits;
  Bands bands;
  for (int64_t sample = 0; sample < shape.batch; ++sample) {
    const Frame frame(sample, shape.queries, shape.keys);
    if (!Standing(rule, frame).outline({frame, 0, 0, rows_, 0, no_bits, nullptr}, bands) ||
        !add_sample(bands.all)) {
      starts_ = {};
      return;
    }
  }
  check_bytes();
}

/// Moves the bands into layers. Gives whether those were enough.
bool Outline::add_sample(std::vector<Band>& bands) {
  if (!std::ranges::is_sorted(bands, {}, &Band::first)) std::ranges::sort(bands, {}, &Band::first);
  for (int layer = 0; layer < kMaxLayers; ++layer) {
    if (!bands.empty()) layers_ = std::max(layers_, layer + 1);
    size_t left = 0;
    int32_t end = 0;
    for (const Band& band : bands) {
      if (band.first < end) {
        bands[left++] = band;
      } else {
        end = bands_.emplace_back(band).end;
      }
    }
    bands.resize(left);
    starts_.push_back(static_cast<uint32_t>(bands_.size()));
  }
  return bands.empty();
}

}  // namespace maskfuse
