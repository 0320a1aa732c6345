// A warp's threads, played one after another on the host.
#include <gtest/gtest.h>

#include <array>
#include <bitset>
#include <random>
#include <set>

#include "backends/cuda/mma/fragment.h"

namespace maskfuse::cuda {
namespace {

constexpr int kLanes = 32;
constexpr int kColumns = 128;

using WarpMask = std::array<std::bitset<kColumns>, kWarpRows>;

WarpMask random_mask() {
  std::mt19937 random(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
  WarpMask mask;
  for (auto& row : mask) {
    for (int column = 0; column < kColumns; ++column) row[column] = random() % 2 == 0;
  }
  return mask;
}

template <class Bits>
void expect_own_pairs(const Bits& bits, const WarpMask& mask, int lane) {
  std::set<int> elements;
  for (int word = 0; word < 2; ++word) {
    for (int bit = 0; bit < 32; ++bit) {
      const int element = Bits::element_of(word, bit);
      elements.insert(element);
      EXPECT_EQ((bits.words[word] >> bit & 1) != 0,
                mask[row_of(lane, half_of(element))][column_of(lane, element)]);
    }
  }
  EXPECT_EQ(elements.size(), kColumns / 2);
}

TEST(CudaFragment, TheLanesHoldEachElementOnce) {
  std::set<std::pair<int, int>> cells;
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int element = 0; element < kColumns / 2; ++element) {
      cells.emplace(row_of(lane, half_of(element)), column_of(lane, element));
    }
  }
  EXPECT_EQ(cells.size(), kWarpRows * kColumns);
  EXPECT_EQ(*cells.rbegin(), std::pair(kWarpRows - 1, kColumns - 1));
}

TEST(CudaFragment, ForwardGivesEachThreadTheBitsOfItsOwnPairs) {
  const WarpMask mask = random_mask();
  for (int lane = 0; lane < kLanes; ++lane) {
    QueryMajorBits bits;
    for (int half = 0; half < 2; ++half) {
      for (int piece = 0; piece < kColumns / 32; ++piece) {
        const auto keys = mask[row_of(lane, half)] >> (size_t{32} * piece);
        bits.add(lane, half, piece, (keys & std::bitset<kColumns>(UINT32_MAX)).to_ulong());
      }
    }
    expect_own_pairs(bits, mask, lane);
  }
}

TEST(CudaFragment, BackwardGivesEachThreadTheBitsOfItsOwnPairs) {
  const WarpMask mask = random_mask();
  std::array<uint32_t, kColumns> slots = {};
  for (int query = 0; query < kColumns; ++query) {
    for (int key = 0; key < kWarpRows; ++key)
      slots[slot_of(query)] |= mask[key][query] ? 1U << key : 0;
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    KeyMajorBits<kColumns> bits;
    for (int eighth = 0; eighth < kColumns / 8; ++eighth) {
      const int first = eighth / 2 * 16 + lane % kQuad * 4 + eighth % 2 * 2;
      bits.add(lane, eighth, slots[first] | slots[first + 1] << 16);
    }
    expect_own_pairs(bits, mask, lane);
  }
}

}  // namespace
}  // namespace maskfuse::cuda
