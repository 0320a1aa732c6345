// Puts a caller's rows into the forms that products read, copying only where it has to.
#pragma once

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

  /// Whether a product can take these as its A where they lie, with their list.
  bool follows_list(const ConstRows& rows) const {
    return rows.list != nullptr && !paired_ && rows.dtype == DType::kFloat32 &&
           rows.channel_stride == 1;
  }

  /// For a product that sums over channels. It can be read in vectors of `width` words.
  ConstMatrix by_channel(const ConstRows& rows, Matrix scratch, int width = 1) const {
    if (!paired_) return floats(rows, scratch, width);
    if (rows.dtype == DType::kBFloat16 && rows.list == nullptr &&
        rows.has_whole_vectors(2 * width) && rows.stride % 2 == 0 &&
        reinterpret_cast<uintptr_t>(rows.data) % sizeof(float) == 0) {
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
    if (rows.dtype == DType::kFloat32 && rows.list == nullptr && rows.has_whole_vectors(width))
      return matrix_of(rows);
    kernels_.widen(rows, scratch);
    return scratch;
  }

  /// A row for each lane of the block: the array's own where they can be described, else floats.
  ConstRows lanes(const ConstView& array, const Block& block, Matrix scratch) const {
    return lanes(array, block, {0, static_cast<int32_t>(array.shape[3])}, scratch);
  }

  ConstRows lanes(const ConstView& array, const Block& block, Range columns, Matrix scratch) const {
    const auto rows_of_head = [&](int64_t head) {
      return block.rows(array, head).columns(columns.begin, columns.size());
    };
    ConstRows rows = rows_of_head(block.first_head);
    if (block.heads == 1) return rows;
    if (block.queries.count == 1) rows.stride = array.strides[1];
    if (array.strides[1] == rows.stride * block.queries.count) {
      rows.count = block.lanes();
      return rows;
    }
    block.for_each_head(
        [&](int64_t head, int lane) { kernels_.widen(rows_of_head(head), scratch.from(lane)); });
    return rows_of(scratch, block.lanes(), rows.channels);
  }

  /// Writes the vectors that hold `lanes` of `rows` as columns of `to`, to be summed over channels.
  void transpose_lanes(ConstRows rows, Word lanes, Matrix scratch, Matrix to) const {
    const Range range = lane_range(lanes, kernels_.width);
    rows = rows.slice(range);
    kernels_.transpose(by_channel(rows, scratch.from(range.begin), kernels_.width), rows.count,
                       words(rows.channels), to.from(0, range.begin));
  }

 private:
  const Kernels& kernels_;
  bool paired_;
};

}  // namespace maskfuse::cpu
