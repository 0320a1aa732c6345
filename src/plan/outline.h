// A plan in closed form, whose cost follows the samples and documents and not the tokens. A GPU
// takes this, and writes the rows out itself.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/memo.h"
#include "mask/bands.h"
#include "maskfuse/mask.h"

namespace maskfuse {

/// In host or device memory. Each sample's bands lie in layers, within which their rows ascend.
struct OutlineView {
  const Band* bands = nullptr;
  const uint32_t* starts = nullptr;  ///< Of kMaxLayers layers for each sample, and the last's end.
  int32_t layers = 1;                ///< The most that a sample uses.
  int32_t rows = 0;                  ///< Of a sample: 1 if its queries all see the same.

  std::span<const Band> layer(int64_t sample, int index) const {
    const uint32_t* const start = starts + sample * kMaxLayers + index;
    return {bands + start[0], bands + start[1]};
  }

  /// Works out row `number`, counting through all samples. Each row has `layers` spans to itself.
  MASKFUSE_PORTABLE void write_row(int64_t number, Row* all_rows, Span* all_spans) const {
    const auto row = static_cast<int32_t>(number % rows);
    const uint32_t* const start = starts + number / rows * kMaxLayers;
    Span* const spans = all_spans + number * layers;
    uint32_t found = 0;
    for (int layer = 0; layer < layers; ++layer) {
      uint32_t band = start[layer];
      for (uint32_t end = start[layer + 1]; band < end;) {
        const uint32_t middle = (band + end) / 2;
        bands[middle].end <= row ? band = middle + 1 : end = middle;
      }
      if (band == start[layer + 1] || bands[band].first > row) continue;
      const Span keys = bands[band].keys(row);
      uint32_t place = found++;
      for (; place > 0 && spans[place - 1].begin > keys.begin; --place) {
        spans[place] = spans[place - 1];
      }
      spans[place] = keys;
    }
    uint32_t count = found > 0 ? 1 : 0;
    for (uint32_t next = 1; next < found; ++next) {
      if (spans[next].begin > spans[count - 1].end) spans[count++] = spans[next];
      if (spans[next].end > spans[count - 1].end) spans[count - 1].end = spans[next].end;
    }
    all_rows[number] = {static_cast<uint32_t>(number * layers), count};
  }
};

class Outline {
 public:
  /// For a shape that fits the mask, with which it is remembered. Null if the mask has no such
  /// form.
  static std::shared_ptr<const Outline> of(const Mask& mask, const MaskShape& shape);

  /// As in `Plan`.
  const MaskShape& shape() const { return shape_; }
  const Memo& derived() const { return *derived_; }

  OutlineView view() const { return {bands_.data(), starts_.data(), layers_, rows_}; }
  std::span<const Band> bands() const { return bands_; }
  std::span<const uint32_t> starts() const { return starts_; }

 private:
  Outline(const Rule& rule, const MaskShape& shape);
  bool add_sample(std::vector<Band>& bands);

  MaskShape shape_;
  int32_t rows_;
  int32_t layers_ = 1;
  std::vector<Band> bands_;
  std::vector<uint32_t> starts_ = {0};
  std::unique_ptr<Memo> derived_ = std::make_unique<Memo>();
};

}  // namespace maskfuse
