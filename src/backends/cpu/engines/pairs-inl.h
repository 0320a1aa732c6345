// The engine for processors that multiply two pairs of bfloat16 in each lane. `Instructions` has:
//
//   add_product(a, b, sum)      sum + the dot product of the two pairs in each lane
//   round_both(first, second)   both vectors rounded to bfloat16, end to end
//   round_zipped(low, high)     the same, with a lane of each in every word
//
// A unit includes this for one SIMD target.
#pragma once

#include "backends/cpu/engines/product-inl.h"
#include "backends/cpu/simd/convert-inl.h"

namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

template <class Instructions>
struct Pairs {
  /// Words of two neighbours in a row, to be read in vectors of `width`.
  MASKFUSE_ENGINE_ATTR HWY_FLATTEN HWY_NOINLINE static ConstMatrix over_channels(
      const ConstRows& from, const Matrix to, int width) {
    if (from.dtype == DType::kBFloat16 && from.list == nullptr &&
        from.has_whole_vectors(2 * width) && from.stride % 2 == 0 &&
        reinterpret_cast<uintptr_t>(from.data) % sizeof(float) == 0) {
      return {static_cast<const float*>(from.data), from.stride / 2};
    }
    with_typed(from, [to](const auto rows) MASKFUSE_ENGINE_ATTR {
      for (int r = 0; r < rows.count; ++r) {
        const auto row = rows[r];
        for (int c = 0; c < rows.channels; c += 2 * kWidth) {
          const Vector second = c + kWidth < rows.channels ? row.read(c + kWidth) : hn::Zero(kF32);
          store(Instructions::round_both(row.read(c), second), to[r] + c / 2);
        }
      }
    });
    return to;
  }

  /// Words of the same channel of two rows.
  MASKFUSE_ENGINE_ATTR HWY_FLATTEN HWY_NOINLINE static ConstMatrix over_rows(const ConstRows& from,
                                                                             const Matrix to) {
    with_typed(from, [to]<class Typed>(const Typed rows) MASKFUSE_ENGINE_ATTR {
      for (int r = 0; r < rows.count; r += 2) {
        const auto even = rows[r];
        const auto odd = rows[std::min(r + 1, rows.count - 1)];
        for (int c = 0; c < rows.channels; c += kWidth) {
          const Vector low = even.read(c);
          const Vector high = r + 1 < rows.count ? odd.read(c) : hn::Zero(kF32);
          if constexpr (std::is_same_v<typename Typed::Element, const BFloat16>) {
            const auto shifted = hn::ShiftRight<16>(hn::BitCast(kU32, low));
            store(hn::Or(high, hn::BitCast(kF32, shifted)), to[r / 2] + c);
          } else {
            store(Instructions::round_zipped(low, high), to[r / 2] + c);
          }
        }
      }
    });
    return to;
  }

  static Left pack_left(const ConstRows& rows, Over over, Matrix scratch) {
    if (over == Over::kChannels) return {over_channels(rows, scratch, 1)};
    return {over_rows(rows, scratch), nullptr, true};
  }

  static void pack_right_transposed(const ConstRows& rows, Matrix scratch, Matrix to) {
    transpose(over_channels(rows, scratch, kWidth), rows.count, ceil_div(rows.channels, 2), to);
  }

  static constexpr Engine<float> engine() {
    return {.numbers_in_word = 2,
            .tiling = {kWidth},
            .most_streamed_lanes = kWidth / 2,
            .pack_left = pack_left,
            .pack_right = over_rows,
            .pack_right_transposed = pack_right_transposed,
            .multiply = multiply_in_registers<Instructions>};
  }
};

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
