#include "mask/arguments.h"

#include <algorithm>
#include <numeric>

#include "core/checks.h"
#include "core/text.h"
#include "mask/bit_pool.h"
#include "maskfuse/limits.h"
#include "maskfuse/mask.h"

namespace maskfuse {

void check_at_least(std::string_view call, std::string_view name, int64_t value, int64_t least) {
  if (value < least) {
    fail(call, ": ", name, " is ", value < 0 ? "negative, " : "", value, "; it must be at least ",
         least);
  }
}

void check_length(std::string_view call, std::string_view name, int64_t length) {
  check_at_least(call, name, length, 0);
  if (length > kMaxLength) fail(call, ": ", name, " is ", length, "; the limit is ", kMaxLength);
}

void check_lengths(std::string_view call, std::string_view name, std::span<const int64_t> lengths) {
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 0 || lengths[i] > kMaxLength) {
      check_length(call, concat(name, "[", i, "]"), lengths[i]);
    }
  }
}

ConstView per_sample_rows(std::string_view call, std::string_view name, const ConstView& array) {
  Argument(call, name, array).has_rank(1, 2, "[L] or [B, L]").is_on(Device());
  ConstView rows = array;
  if (array.rank == 1) {
    rows.rank = 2;
    rows.shape = {1, array.shape[0], 1, 1};
    rows.strides = {0, array.strides[0], 0, 0};
  }
  check_length(call, "the length", rows.shape[1]);
  return rows;
}

std::vector<std::vector<int64_t>> integer_rows(std::string_view call, std::string_view name,
                                               const ConstView& array) {
  const ConstView source = per_sample_rows(call, name, array);
  if (array.dtype != DType::kInt32 && array.dtype != DType::kInt64) {
    fail<TypeError>(call, ": ", name, " has dtype ", array.dtype, "; it must hold integers");
  }
  check_plan_bytes(static_cast<double>(source.shape[0]) *
                   static_cast<double>(sizeof(PerSample) + source.shape[1] * sizeof(int64_t)));
  std::vector<std::vector<int64_t>> rows(source.shape[0], std::vector<int64_t>(source.shape[1]));
  for (int64_t b = 0; b < source.shape[0]; ++b) {
    for (int64_t j = 0; j < source.shape[1]; ++j) {
      rows[b][j] = array.dtype == DType::kInt32 ? *static_cast<const int32_t*>(source.at(b, j))
                                                : *static_cast<const int64_t*>(source.at(b, j));
    }
  }
  return rows;
}

std::vector<std::vector<int64_t>> lengths_between(std::string_view name,
                                                  const std::vector<std::vector<int64_t>>& totals) {
  std::vector<std::vector<int64_t>> lengths;
  for (const auto& row : totals) {
    if (row.empty() || row.front() != 0 || !std::ranges::is_sorted(row)) {
      fail("documents: ", name, " is ", list_text(row), "; it must start at 0 and never decrease");
    }
    std::adjacent_difference(row.begin() + 1, row.end(),
                             std::back_inserter(lengths.emplace_back()));
  }
  return lengths;
}

void check_documents_fit(std::string_view what, int64_t total, int64_t length) {
  if (total > length) {
    fail("documents: the lengths of a row add up to ", total, ", longer than the ", what,
         " length ", length, "; they must add up to at most that");
  }
}

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    result += c >= ' ' && c <= '~' ? std::string{c}
                                   : std::string{'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
  }
  return result;
}

std::string rows_text(const std::vector<std::vector<int64_t>>& rows) {
  constexpr size_t kShown = 8;
  if (rows.size() == 1) return list_text(rows[0]);
  std::string text;
  for (size_t row = 0; row < std::min(rows.size(), kShown); ++row)
    text += (row > 0 ? ", " : "") + list_text(rows[row]);
  return "[" + text + (rows.size() > kShown ? ", ...]" : "]");
}

std::string array_text(const ConstView& array) {
  std::string text = "<";
  for (int axis = 0; axis < array.rank; ++axis) {
    text += (axis > 0 ? "x" : "") + std::to_string(array.shape[axis]);
  }
  return text + ">";
}

}  // namespace maskfuse
