// Which elements of a 64-row product each thread holds, and the bits of a mask in that order.
//
// A warp holds 16 rows. Its lanes form quads: quad g has rows g and g + 8, which are its two
// halves, and of each 8 columns, member m of the quad has columns 2m and 2m + 1.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace maskfuse::cuda {

inline constexpr int kQuad = 4;
inline constexpr int kWarpRows = 16;
inline constexpr int kGroupRows = 64;

MASKFUSE_PORTABLE constexpr int half_of(int element) { return element / 2 % 2; }

MASKFUSE_PORTABLE constexpr int row_of(int lane, int half) { return lane / kQuad + 8 * half; }

MASKFUSE_PORTABLE constexpr int column_of(int lane, int element) {
  return element / 4 * 8 + lane % kQuad * 2 + element % 2;
}

/// Where a column's number goes in an array from which each thread reads four of its own at once.
MASKFUSE_PORTABLE constexpr int slot_of(int column) {
  return column / 16 * 16 + column % 8 / 2 * 4 + column % 16 / 8 * 2 + column % 2;
}

/// The visible pairs among a thread's elements, where rows are queries and there are 128 keys.
struct QueryMajorBits {
  uint32_t words[2] = {};  ///< One for each half.

  /// Takes in the bits that a row has for keys 32 · piece … 32 · piece + 31.
  MASKFUSE_PORTABLE void add(int lane, int half, int piece, uint32_t bits) {
    words[half] |= (bits >> (lane % kQuad * 2) & 0x03030303U) << (2 * piece);
  }

  MASKFUSE_PORTABLE static constexpr int element_of(int word, int bit) {
    const int eighth = bit % 8 / 2 * 4 + bit / 8;
    return 4 * eighth + 2 * word + bit % 2;
  }
};

/// The same where rows are keys, and columns are kQueries queries.
template <int kQueries>
struct KeyMajorBits {
  uint32_t words[kQueries / 64] = {};

  /// Takes in the bits for the warp's 16 keys of the thread's two queries among columns
  /// 8 · eighth … 8 · eighth + 7. The first query's are the low ones.
  MASKFUSE_PORTABLE void add(int lane, int eighth, uint32_t bits) {
    words[eighth / 8] |= (bits >> (lane / kQuad) & 0x01010101U) << (eighth % 8);
  }

  MASKFUSE_PORTABLE static constexpr int element_of(int word, int bit) {
    const int eighth = 8 * word + bit % 8;
    return 4 * eighth + 2 * (bit / 8 % 2) + bit / 16;
  }
};

}  // namespace maskfuse::cuda
