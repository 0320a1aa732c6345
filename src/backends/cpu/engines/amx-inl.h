// The engine for Intel's AMX, whose registers are squares of 16 × 16 words. It packs words as the
// engine of pairs does. A unit includes this for one SIMD target.
#pragma once

#include <atomic>

#include "backends/cpu/engines/pairs-inl.h"

namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSide = 16;

/// The operand of LDTILECFG.
struct alignas(kCacheLine) TileConfig {
  uint8_t palette = 1;
  uint8_t start_row = 0;
  std::array<uint8_t, 14> reserved = {};
  std::array<uint16_t, 16> row_bytes = {64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows = {kSide, kSide, kSide, kSide, kSide, kSide, kSide, kSide};
};

template <int kRows, int kColumns>
struct alignas(kCacheLine) Buffer : std::array<float, kRows * kColumns> {
  Matrix matrix() { return {this->data(), kColumns}; }
};

/// GCC does not know that loading a register reads memory, and would move or drop stores to it.
HWY_INLINE void fence() { std::atomic_signal_fence(std::memory_order_seq_cst); }

/// The square at the corner of rows × words: where it lies if it is whole, else padded with zeros.
HWY_ATTR HWY_INLINE ConstMatrix square_of(ConstMatrix from, int rows, int words, Matrix padded) {
  if (rows >= kSide && words >= kSide) return from;
  std::fill(padded[0], padded[kSide], 0.0F);
  for (int r = 0; r < std::min(rows, kSide); ++r)
    std::copy_n(from[r], std::min(words, kSide), padded[r]);
  return padded;
}

/// Up to 2 × 2 squares of A · B. Registers 0 to 3 hold the sums, 4 and 5 A, and 6 and 7 B.
MASKFUSE_ENGINE_ATTR HWY_INLINE void multiply_squares(const Product& product, int row, int column,
                                                      Matrix sums) {
  const bool tall = product.rows - row > kSide;
  const bool wide = product.columns - column > kSide;
  std::array<Buffer<kSide, kSide>, 4> edges;
  const auto bytes = [](ConstMatrix matrix) { return matrix.stride * int64_t{sizeof(float)}; };
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int word = 0; word < product.depth; word += kSide) {
    const int words = product.depth - word;
    const auto left = [&](int r, Matrix edge) HWY_ATTR {
      return square_of(product.a.words.from(r, word), product.rows - r, words, edge);
    };
    const auto right = [&](int c, Matrix edge) HWY_ATTR {
      return square_of(product.b.from(word, c), words, kSide, edge);
    };
    const ConstMatrix a0 = left(row, edges[0].matrix());
    const ConstMatrix a1 = tall ? left(row + kSide, edges[1].matrix()) : a0;
    const ConstMatrix b0 = right(column, edges[2].matrix());
    const ConstMatrix b1 = wide ? right(column + kSide, edges[3].matrix()) : b0;
    fence();
    _tile_loadd(4, a0.data, bytes(a0));
    _tile_loadd(6, b0.data, bytes(b0));
    _tile_dpbf16ps(0, 4, 6);
    if (wide) {
      _tile_loadd(7, b1.data, bytes(b1));
      _tile_dpbf16ps(1, 4, 7);
    }
    if (tall) {
      _tile_loadd(5, a1.data, bytes(a1));
      _tile_dpbf16ps(2, 5, 6);
      if (wide) _tile_dpbf16ps(3, 5, 7);
    }
    fence();
  }
  _tile_stored(0, sums[0], bytes(sums));
  if (wide) _tile_stored(1, sums[0] + kSide, bytes(sums));
  if (tall) _tile_stored(2, sums[kSide], bytes(sums));
  if (tall && wide) _tile_stored(3, sums[kSide] + kSide, bytes(sums));
}

/// Brings kRows rows of what `multiply_squares` gave to their place in C.
template <int kRows>
HWY_ATTR HWY_INLINE void finish_rows(const Product& product, int row, int column,
                                     ConstMatrix sums) {
  for (int c = 0; c < std::min(2 * kSide, product.columns - column); c += kWidth) {
    RegisterTile<kRows, 1> tile;
    unrolled<kRows>([&](int r) HWY_ATTR { tile[r][0] = load(sums[r] + c); });
    finish_tile<kRows, 1>(product, row, column + c, tile);
  }
}

template <class Instructions>
struct Amx {
  /// A register cannot be loaded transposed, so an A over rows is turned here.
  static Left pack_left(const ConstRows& rows, Over over, Matrix scratch) {
    if (over == Over::kChannels) return Pairs<Instructions>::pack_left(rows, over, scratch);
    constexpr int kStrip = 64;
    Buffer<kTileKeys / 2, kStrip> strip;
    const Matrix words = {scratch.data, padded(kTileKeys / 2)};
    for (int c = 0; c < rows.channels; c += kStrip) {
      const ConstRows part = rows.columns(c, std::min(kStrip, rows.channels - c));
      transpose(Pairs<Instructions>::over_rows(part, strip.matrix()), ceil_div(rows.count, 2),
                part.channels, words.from(c));
    }
    return {words};
  }

  MASKFUSE_ENGINE_ATTR HWY_FLATTEN static void multiply(const Product& given,
                                                        Prefetcher& prefetcher) {
    const Product product = given;
    Buffer<2 * kSide, 2 * kSide> buffer;
    const Matrix sums = buffer.matrix();
    for (int row = 0; row < product.rows; row += 2 * kSide) {
      const int rows = std::min(2 * kSide, product.rows - row);
      for (int column = 0; column < product.columns; column += 2 * kSide) {
        if (Sweep* ahead = prefetcher.take(2 * product.depth)) {
          for (int step = 0; step < 2 * product.depth; ++step) ahead->step();
        }
        multiply_squares(product, row, column, sums);
        int r = 0;
        for (; r + 8 <= rows; r += 8) finish_rows<8>(product, row + r, column, sums.from(r));
        for (; r < rows; ++r) finish_rows<1>(product, row + r, column, sums.from(r));
      }
    }
  }

  MASKFUSE_ENGINE_ATTR static void start() {
    static constexpr TileConfig kConfig;
    _tile_loadconfig(&kConfig);
  }

  MASKFUSE_ENGINE_ATTR static void stop() { _tile_release(); }

  static constexpr Engine<float> engine() {
    Engine<float> engine = Pairs<Instructions>::engine();
    engine.tiling.width = kSide;
    engine.pack_left = pack_left;
    engine.multiply = multiply;
    engine.start = start;
    engine.stop = stop;
    return engine;
  }
};

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
