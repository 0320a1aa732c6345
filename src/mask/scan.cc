#include "mask/scan.h"

#include <cstring>

#include "core/checks.h"
#include "core/elements.h"
#include "core/text.h"
#include "core/threads.h"
#include "mask/arguments.h"
#include "maskfuse/runtime.h"

namespace maskfuse {
namespace {

// −1e4 is the mildest fill in use, and bfloat16 rounds it to this.
constexpr double kMildestFill = -9984.0;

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

/// Whether a word's worth of contiguous elements all have these bits.
template <class Bits>
bool all_equal(const char* elements, Bits expected) {
  Bits differences = 0;
  for (int i = 0; i < kWordBits; ++i) {
    Bits element;
    std::memcpy(&element, elements + i * sizeof element, sizeof element);
    differences |= element ^ expected;
  }
  return differences == 0;
}

/// Masks come in long runs of one value, so an element is decoded only if it differs from the last.
template <class Bits>
void pack_elements(std::string_view call, const ConstView& array, const void* row,
                   Encoding encoding, std::span<Word> bits) {
  Bits last = 0;
  Word visible = encoding == Encoding::kAdditive ? 1 : 0;
  for (int64_t first = 0; first < array.shape[3]; first += kWordBits) {
    if (array.strides[3] == 1 && first + kWordBits <= array.shape[3] &&
        all_equal(static_cast<const char*>(row) + first * sizeof last, last)) {
      bits[first / kWordBits] = visible != 0 ? ~Word{0} : 0;
      continue;
    }
    Word word = 0;
    for (int64_t bit = 0; bit < std::min<int64_t>(kWordBits, array.shape[3] - first); ++bit) {
      const char* address =
          static_cast<const char*>(row) + (first + bit) * array.strides[3] * int64_t{sizeof last};
      if (std::memcmp(&last, address, sizeof last) != 0) {
        std::memcpy(&last, address, sizeof last);
        visible = decode(call, load_element(array.dtype, address), encoding) ? 1 : 0;
      }
      word |= visible << bit;
    }
    bits[first / kWordBits] = word;
  }
}

void pack_row(std::string_view call, const ConstView& array, const void* row, Encoding encoding,
              std::span<Word> bits) {
  switch (size_of(array.dtype)) {
    case 1:
      if (array.strides[3] != 1) return pack_elements<uint8_t>(call, array, row, encoding, bits);
      return pack_bytes(static_cast<const uint8_t*>(row), array.shape[3], bits);
    case 2:
      return pack_elements<uint16_t>(call, array, row, encoding, bits);
    case 4:
      return pack_elements<uint32_t>(call, array, row, encoding, bits);
    default:
      return pack_elements<uint64_t>(call, array, row, encoding, bits);
  }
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

/// Rows begin … end − 1, counted through all samples and heads.
Table scan_rows(std::string_view call, const ConstView& array, Encoding encoding, bool key_only,
                int64_t begin, int64_t end) {
  const auto [batch, heads, queries, keys] = array.shape;
  Table table{.key_only = key_only};
  table.rows.reserve(end - begin);
  std::vector<Word> bits(ceil_div<int64_t>(keys, kWordBits));
  for (int64_t slice = begin / queries; slice * queries < end; ++slice) {
    const int64_t first = slice * queries;
    for (int64_t i = std::max<int64_t>(begin - first, 0); i < std::min(queries, end - first); ++i) {
      if (keys > 0)
        pack_row(call, array, array.at(slice / heads, slice % heads, i), encoding, bits);
      table.rows.add_bits(bits, table.pool, key_only);
      table.rows.end_row();
    }
  }
  return table;
}

}  // namespace

void pack_bytes(const uint8_t* bytes, int64_t count, std::span<Word> bits) {
  const int64_t whole = count / kWordBits;
  for (int64_t w = 0; w < whole; ++w) bits[w] = pack_word(bytes + w * kWordBits);
  if (count % kWordBits == 0) return;
  std::array<uint8_t, kWordBits> tail = {};
  std::copy(bytes + whole * kWordBits, bytes + count, tail.begin());
  bits[whole] = pack_word(tail.data());
}

ConstView mask_axes(std::string_view call, std::string_view name, const ConstView& array,
                    Device device) {
  Argument(call, name, array).has_rank(2, 4, "[Q, K], [B, Q, K] or [B, H, Q, K]").is_on(device);
  ConstView axes = broadcastable(array);
  if (array.rank == 3) {
    std::swap(axes.shape[0], axes.shape[1]);
    std::swap(axes.strides[0], axes.strides[1]);
  }
  check_length(call, "the query length", axes.shape[2]);
  check_length(call, "the key length", axes.shape[3]);
  return axes;
}

Table scan(std::string_view call, const ConstView& array, Encoding encoding, bool key_only) {
  constexpr int64_t kPieceBytes = int64_t{1} << 17;
  constexpr double kCostOfAByte = 8;  // In multiply-adds.
  const auto [batch, heads, queries, keys] = array.shape;
  check_plan_bytes(static_cast<double>(batch) * static_cast<double>(heads) *
                   static_cast<double>(queries) * sizeof(Row));
  const int64_t rows = queries == 0 ? 0 : batch * heads * queries;
  const int64_t piece_rows = ceil_div(kPieceBytes, (keys + 1) * size_of(array.dtype));
  std::vector<Table> pieces(ceil_div(rows, piece_rows));
  std::atomic<int64_t> bytes = 0;
  share_tasks(
      {std::ssize(pieces), kCostOfAByte * kPieceBytes, get_num_threads()}, [&](Tasks& tasks) {
        while (const auto task = tasks.next()) {
          const int64_t first = *task * piece_rows;
          Table& piece = pieces[*task] =
              scan_rows(call, array, encoding, key_only, first, std::min(first + piece_rows, rows));
          check_plan_bytes(static_cast<double>(bytes += piece.bytes()));
        }
      });
  if (pieces.size() == 1) return std::move(pieces[0]);
  Table table{.key_only = key_only};
  table.rows.reserve(rows);
  for (const Table& piece : pieces) table.rows.append(piece.rows, table.pool.append(piece.pool));
  return table;
}

}  // namespace maskfuse
