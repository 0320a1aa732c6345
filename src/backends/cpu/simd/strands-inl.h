// The order in which a few queries read a tile of K or V. Memory serves several runs of ascending
// addresses faster than one. So the keys are cut into equal *strands*, a *round* takes the next key
// of each, and a *band* is a few rounds.
#if defined(MASKFUSE_CPU_SIMD_STRANDS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MASKFUSE_CPU_SIMD_STRANDS_INL_H_
#undef MASKFUSE_CPU_SIMD_STRANDS_INL_H_
#else
#define MASKFUSE_CPU_SIMD_STRANDS_INL_H_
#endif

#include <utility>

#include "backends/cpu/simd/registers-inl.h"
#include "maskfuse/limits.h"

HWY_BEFORE_NAMESPACE();
namespace maskfuse::cpu::HWY_NAMESPACE {
namespace {

constexpr int kStrands = kPanelVectors;
constexpr int kLongestBand = 16;

template <class T>
using StrandRows = std::array<const T*, kStrands>;
using StrandVectors = std::array<Vector, kStrands>;

/// For one head.
template <class T>
struct Round {
  StrandRows<T> rows;
  StrandRows<T> prefetched;
  int64_t head_size;

  /// Calls body(channel, each row's vector from there on).
  template <class Body>
  HWY_INLINE void for_each_vector(const Body& body) const {
    int64_t channel = 0;
    do {
      if (channel * sizeof(T) % kCacheLine == 0)
        unrolled<kStrands>([&](int s) { __builtin_prefetch(prefetched[s] + channel); });
      StrandVectors vectors;
      unrolled<kStrands>([&](int s) HWY_ATTR { vectors[s] = load(rows[s] + channel); });
      body(channel, vectors);
    } while ((channel += kWidth) < head_size);
  }
};

/// For one head. A row may hold several, and prefetches go through them all in address order.
template <class T>
struct Band {
  struct Place {
    const StrandRows<T>* rows;
    int64_t channel;
  };

  int strand_size;
  int head_size;
  int row_size;
  int first;  ///< Of the tile's rounds.
  int size;
  Place own;
  Place prefetched;

  HWY_INLINE int64_t key(int64_t strand, int round) const {
    return strand * strand_size + first + round;
  }

  /// Calls body(its number in the band, Round).
  template <class Body>
  HWY_INLINE void for_each_round(const Body& body) const {
    Place ahead = prefetched;
    for (int number = 0; number < size; ++number) {
      Round<T> round = {.head_size = head_size};
      unrolled<kStrands>([&](int s) {
        round.rows[s] = own.rows[number][s] + own.channel;
        round.prefetched[s] = (*ahead.rows)[s] + ahead.channel;
      });
      ahead.channel += head_size;
      if (ahead.channel == row_size) ahead = {ahead.rows + 1, 0};
      body(number, round);
    }
  }
};

/// The rows of each round, and of `more` rounds to prefetch. Those past the tile's end are zeros.
template <class T>
HWY_INLINE auto find_rounds(const ConstRows tile, int strand_size, int more) {
  static std::array<T, kStreamedLanes * kMaxHeadSize> zeros;  // As a constant it would fill a file.
  std::array<StrandRows<T>, kStreamedTileKeys / kStrands + 1 + 2 * kLongestBand> rounds;
  for (int s = 0; s < kStrands; ++s) {
    const int first = s * strand_size;
    int n = 0;
    for (const int end = std::min(strand_size, tile.count - first); n < end; ++n)
      rounds[n][s] = static_cast<const T*>(tile.data) + tile.offset(first + n);
    for (; n < strand_size + more; ++n) rounds[n][s] = zeros.data();
  }
  return rounds;
}

/// Calls group(size as a constant, first lane) for nearly equal groups of up to 4 lanes.
template <class Group>
HWY_INLINE void for_each_lane_group(Range lanes, const Group& group) {
  for (int size = 0; lanes.size() > 0; lanes.begin += size) {
    size = lanes.size() == 5 || lanes.size() == 6 ? 3 : std::min(lanes.size(), 4);
    if (size == 1) group(std::integral_constant<int, 1>(), lanes.begin);
    if (size == 2) group(std::integral_constant<int, 2>(), lanes.begin);
    if (size == 3) group(std::integral_constant<int, 3>(), lanes.begin);
    if (size == 4) group(std::integral_constant<int, 4>(), lanes.begin);
  }
}

/// Calls body(lanes as a constant, first lane, Band) for each band and group of a head's lanes.
/// Only the first band may have fewer than kRounds.
template <int kRounds, class Body>
HWY_INLINE void for_each_band(const Stream& stream, const Body& body) {
  static_assert(kRounds <= kLongestBand);
  with_element_type(stream.rows.dtype, [&]<class T>(T) HWY_ATTR {
    constexpr int kLeadBytes = 2048;
    const int row_size = stream.rows.channels;
    const int lead = stream.heads > 1
                         ? kRounds
                         : std::min(ceil_div<int>(kLeadBytes, row_size * sizeof(T)), kLongestBand);
    Band<T> band = {ceil_div(stream.rows.count, kStrands), row_size / stream.heads, row_size};
    const auto rounds =
        find_rounds<T>(stream.rows, band.strand_size, lead + std::min(kRounds, band.strand_size));
    band.size = (band.strand_size - 1) % kRounds + 1;
    for (; band.first < band.strand_size; band.first += std::exchange(band.size, kRounds)) {
      for (int head = 0; head < stream.heads; ++head) {
        band.own = {&rounds[band.first], head * band.head_size};
        const Range lanes = {head * stream.lanes, (head + 1) * stream.lanes};
        for_each_lane_group(lanes, [&](auto size, int lane) HWY_ATTR {
          // The groups share out the next band, so that memory never idles.
          const int done = lane * band.size / stream.lanes;
          band.prefetched = {&rounds[band.first + lead + done / stream.heads],
                             done % stream.heads * band.head_size};
          body(size, lane, band);
        });
      }
    }
  });
}

}  // namespace
}  // namespace maskfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
