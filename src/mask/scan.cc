#include "mask/scan.h"

#include <bit>

#include "core/checks.h"
#include "core/elements.h"
#include "core/threads.h"
#include "mask/arguments.h"
#include "maskfuse/runtime.h"

namespace maskfuse {
namespace {

/// Shows all of each word that shows anything, except at the ends of a run of such words. Where a
/// bias is added it hides its own pairs, and whole words are cheaper to visit.
void fill_holes(std::span<Word> bits) {
  for (size_t w = 0; w < bits.size(); ++w) {
    if (bits[w] == 0) continue;
    const int begin = w > 0 && bits[w - 1] != 0 ? 0 : std::countr_zero(bits[w]);
    const bool continues = w + 1 < bits.size() && bits[w + 1] != 0;
    bits[w] = range_word(begin, continues ? kWordBits : kWordBits - std::countl_zero(bits[w]), 0);
  }
}

/// Rows begin … end − 1, counted through all samples and heads.
Table scan_rows(std::string_view call, const ConstView& array, Encoding encoding, bool key_only,
                int64_t begin, int64_t end) {
  const auto [batch, heads, queries, keys] = array.shape;
  Table table{.key_only = key_only};
  table.rows.reserve(end - begin);
  RowPacker packer(call, array, encoding);
  std::vector<Word> bits(ceil_div<int64_t>(keys, kWordBits));
  for (int64_t slice = begin / queries; slice * queries < end; ++slice) {
    const int64_t first = slice * queries;
    for (int64_t i = std::max<int64_t>(begin - first, 0); i < std::min(queries, end - first); ++i) {
      if (keys > 0 && packer.pack(array.at(slice / heads, slice % heads, i), bits)) {
        table.adds = true;
        fill_holes(bits);
      }
      table.rows.add_bits(bits, table.pool, key_only);
      table.rows.end_row();
    }
  }
  table.gap = packer.gap();
  return table;
}

}  // namespace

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
  for (const Table& piece : pieces) {
    table.rows.append(piece.rows, table.pool.append(piece.pool));
    table.adds |= piece.adds;
    table.gap = std::min(table.gap, piece.gap);
  }
  return table;
}

}  // namespace maskfuse
