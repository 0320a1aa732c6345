// Puts a caller's rows into the forms that products read, copying only where it has to.
#pragma once

#include "backends/cpu/block.h"
#include "backends/cpu/kernels.h"

namespace maskfuse::cpu {

/// Rows are floats, or words of two bfloat16 where the machine multiplies those. The two in a word
/// are neighbours along the axis that the product sums over, so each operand has two forms.
class Operands {
 public:
  Operands(const Kernels& kernels, bool paired) : kernels_(kernels), paired_(paired) {}

  bool paired() const { return paired_; }

  /// The words that hold `count` numbers.
  int words(int64_t count) const { return static_cast<int>(paired_ ? (count + 1) / 2 : count); }

  /// For a product that sums over channels. It can be read in vectors of `width` words.
  ConstMatrix by_channel(const ConstRows& rows, Matrix scratch, int width = 1) const {
    if (!paired_) return floats(rows, scratch, width);
    if (rows.dtype == DType::kBFloat16 && rows.has_whole_vectors(2 * width) &&
        rows.stride % 2 == 0 && reinterpret_cast<uintptr_t>(rows.data) % sizeof(float) == 0) {
      return {static_cast<const float*>(rows.data), rows.stride / 2};
    }
    kernels_.pair_channels(rows, scratch);
    return scratch;
  }

  /// For a product that sums over rows.
  ConstMatrix by_row(const ConstRows& rows, Matrix scratch, int width = 1) const {
    if (!paired_) return floats(rows, scratch, width);
    kernels_.pair_rows(rows, scratch);
    return scratch;
  }

  ConstMatrix floats(const ConstRows& rows, Matrix scratch, int width = 1) const {
    if (rows.dtype == DType::kFloat32 && rows.has_whole_vectors(width)) {
      return {static_cast<const float*>(rows.data), rows.stride};
    }
    kernels_.widen(rows, scratch);
    return scratch;
  }

  /// A row for each lane of the block: the array's own where they are evenly spaced, else floats.
  ConstRows lanes(const ConstView& array, const Block& block, Matrix scratch) const {
    return lanes(block, scratch, array.strides[1], [&](int64_t head) {
      return rows_of(array, block.sample, head, block.first_query, block.queries);
    });
  }

  /// Likewise, for an array whose rows for a head are rows_of_head(head), `head_stride` apart.
  template <class RowsOfHead>
  ConstRows lanes(const Block& block, Matrix scratch, int64_t head_stride,
                  const RowsOfHead& rows_of_head) const {
    ConstRows rows = rows_of_head(block.first_head);
    if (block.queries == 1) rows.stride = head_stride;
    if (block.heads == 1 || head_stride == rows.stride * block.queries) {
      rows.count = block.lanes();
      return rows;
    }
    block.for_each_head(
        [&](int64_t head, int lane) { kernels_.widen(rows_of_head(head), scratch.from(lane)); });
    return rows_of(scratch, block.lanes(), rows.channels);
  }

  /// Writes the vectors that hold `lanes` of `rows` as columns of `to`, to be summed over channels.
  void transpose_lanes(ConstRows rows, Word lanes, Matrix scratch, Matrix to) const;

 private:
  const Kernels& kernels_;
  bool paired_;
};

/// Rows begin … end − 1, as far as there are any.
inline ConstRows slice(ConstRows rows, Range range) {
  rows.data = static_cast<const char*>(rows.data) + range.begin * rows.stride * size_of(rows.dtype);
  rows.count = std::min(rows.count, range.end) - range.begin;
  return rows;
}

inline void Operands::transpose_lanes(ConstRows rows, Word lanes, Matrix scratch, Matrix to) const {
  const Range range = lane_range(lanes, kernels_.width);
  rows = slice(rows, range);
  kernels_.transpose(by_channel(rows, scratch.from(range.begin), kernels_.width), rows.count,
                     words(rows.channels), to.from(0, range.begin));
}

}  // namespace maskfuse::cpu
