#include "mask/row_packer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>

#include "core/elements.h"
#include "core/text.h"

namespace maskfuse {
namespace {

// −1e4 is the mildest fill in use, and bfloat16 rounds it to this.
constexpr double kMildestFill = -9984.0;
constexpr int64_t kStretch = 4 * kWordBits;

bool decode(std::string_view call, double value, Encoding encoding) {
  if (encoding == Encoding::kZeroOrOne) {
    if (value != 0.0 && value != 1.0) {
      fail(call, ": the array holds ", value, "; it must be bool, or hold only 0 and 1. For an ",
           "array of 0 and -inf use from_additive, and to add values to the scores use bias=");
    }
    return value == 1.0;
  }
  if (value != 0.0 && !(value <= kMildestFill)) {
    fail(call, ": the array holds ", value, "; it must hold only 0 (visible) and fills of -1e4 ",
         "or less (hidden). To add values to the scores use bias=, and for 0/1 use from_dense");
  }
  return value == 0.0;
}

Word pack_word(const uint8_t* bytes) {
  static_assert(std::endian::native == std::endian::little);
  constexpr Word kOnes = 0x0101010101010101;
  constexpr Word kLowSeven = 0x7F * kOnes;
  std::array<Word, 8> groups;
  std::memcpy(groups.data(), bytes, sizeof groups);

  Word differences = 0;
  for (const Word group : groups) differences |= group ^ (bytes[0] * kOnes);
  if (differences == 0) return bytes[0] == 0 ? 0 : ~Word{0};

  Word word = 0;
  for (int i = 0; i < 8; ++i) {
    const Word flags = ((((groups[i] & kLowSeven) + kLowSeven) | groups[i]) >> 7) & kOnes;
    word |= (flags * 0x0102040810204080 >> 56) << (8 * i);  // Gathers the 8 flags in the top byte.
  }
  return word;
}

/// A word's worth of elements, of which those past `count` are 0.
template <class Bits>
std::array<Bits, kWordBits> gather(const char* first, int64_t stride, int count) {
  std::array<Bits, kWordBits> elements;
  if (stride == 1 && count == kWordBits) {
    std::memcpy(elements.data(), first, sizeof elements);
    return elements;
  }
  elements.fill(0);
  for (int i = 0; i < count; ++i)
    std::memcpy(&elements[i], first + i * stride * int64_t{sizeof(Bits)}, sizeof(Bits));
  return elements;
}

}  // namespace

RowPacker::RowPacker(std::string_view call, const ConstView& array, Encoding encoding)
    : call_(call), array_(array), encoding_(encoding) {
  if (encoding != Encoding::kBias && encoding != Encoding::kFilledBias) return;
  store_element(array.dtype, &hidden_, -std::numeric_limits<double>::infinity());
  usual_ = limit_ = hidden_;
  if (encoding == Encoding::kFilledBias) store_element(array.dtype, &limit_, kMildestFill);
}

bool RowPacker::pack(const void* row, std::span<Word> bits) {
  const auto* bytes = static_cast<const char*>(row);
  switch (size_of(array_.dtype)) {
    case 1:
      if (array_.strides[3] != 1) return pack_elements<uint8_t>(bytes, bits);
      pack_bytes(static_cast<const uint8_t*>(row), array_.shape[3], bits);
      return false;
    case 2:
      return pack_elements<uint16_t>(bytes, bits);
    case 4:
      return pack_elements<uint32_t>(bytes, bits);
    default:
      return pack_elements<uint64_t>(bytes, bits);
  }
}

/// A mask holds 0 and one other value, so nearly every word needs comparisons alone, which the
/// compiler vectorises.
template <class Bits>
bool RowPacker::pack_elements(const char* row, std::span<Word> bits) {
  const int64_t stride = array_.strides[3];
  if (hidden_ != 0) return pack_bias(row, static_cast<Bits>(limit_), bits);
  for (int64_t first = 0; first < array_.shape[3]; first += kWordBits) {
    const auto count = static_cast<int>(std::min<int64_t>(kWordBits, array_.shape[3] - first));
    const auto elements = gather<Bits>(row + first * stride * int64_t{sizeof(Bits)}, stride, count);
    const auto usual = static_cast<Bits>(usual_);
    std::array<uint8_t, kWordBits> flags;
    Bits unusual = 0;
    for (int i = 0; i < kWordBits; ++i) {
      flags[i] = elements[i] == usual;
      unusual |= elements[i] == usual ? Bits{0} : elements[i];
    }
    Word word = usual == 0 ? 0 : pack_word(flags.data());
    if (encoding_ != Encoding::kZeroOrOne) word = ~word;
    if (unusual != 0) {
      word = 0;
      for (int i = 0; i < count; ++i) {
        const double value = load_element(array_.dtype, &elements[i]);
        word |= Word{decode(call_, value, encoding_)} << i;
        if (value != 0) usual_ = elements[i];
      }
    }
    bits[first / kWordBits] = word & range_word(0, count, 0);
  }
  return false;
}

/// Hides what lies from `limit` down to −inf. Such numbers' bits, less `limit`'s, count up from 0.
template <class Bits>
bool RowPacker::pack_bias(const char* row, Bits limit, std::span<Word> bits) {
  const int64_t stride = array_.strides[3];
  const auto last = static_cast<Bits>(hidden_ - limit);
  auto mildest = last;
  Bits added = 0;
  std::optional<Bits> shown;
  // Less its sign, since (1 − keep) · fill holds −0.
  const auto adds = [&] { return static_cast<Bits>(added << 1) != 0; };
  const auto shows = [&](int64_t key) {
    Bits element;
    std::memcpy(&element, row + key * stride * int64_t{sizeof(Bits)}, sizeof element);
    return static_cast<Bits>(element - limit) > last;
  };
  for (int64_t first = 0; first < array_.shape[3]; first += kWordBits) {
    // A bias that is added hides its own pairs, so a stretch whose ends show need not be read.
    const int64_t end = std::min(first + kStretch, array_.shape[3]) & -kWordBits;
    if (adds() && first < end && shows(first) && shows(end - 1)) {
      std::fill(&bits[first / kWordBits], bits.data() + end / kWordBits, ~Word{0});
      first = end - kWordBits;
      continue;
    }
    const auto count = static_cast<int>(std::min<int64_t>(kWordBits, array_.shape[3] - first));
    const auto elements = gather<Bits>(row + first * stride * int64_t{sizeof(Bits)}, stride, count);
    Bits differences = 0;
    for (const Bits element : elements) differences |= element ^ elements[0];
    std::array<uint8_t, kWordBits> flags;
    const auto read = [&](int i) {
      const auto depth = static_cast<Bits>(elements[i] - limit);
      mildest = std::min(mildest, depth);
      added |= depth > last ? elements[i] : Bits{0};
      return depth > last;
    };
    if (differences != 0) {
      for (int i = 0; i < kWordBits; ++i) flags[i] = read(i);
    }
    const Word word = differences != 0 ? pack_word(flags.data()) : Word{0} - read(0);
    const Word inside = bits[first / kWordBits] = word & range_word(0, count, 0);
    if (!shown && inside != 0) shown = elements[std::countr_zero(inside)];
  }
  if (mildest != last) {
    if (!shown) return pack_bias(row, static_cast<Bits>(hidden_), bits);
    mildest += limit;
    const double kept = load_element(array_.dtype, &*shown);
    gap_ = std::min(gap_, kept - load_element(array_.dtype, &mildest));
  }
  return adds();
}

void pack_bytes(const uint8_t* bytes, int64_t count, std::span<Word> bits) {
  const int64_t whole = count / kWordBits;
  for (int64_t w = 0; w < whole; ++w) bits[w] = pack_word(bytes + w * kWordBits);
  if (count % kWordBits == 0) return;
  std::array<uint8_t, kWordBits> tail = {};
  std::copy(bytes + whole * kWordBits, bytes + count, tail.begin());
  bits[whole] = pack_word(tail.data());
}

}  // namespace maskfuse
