// Checks and readers that the mask constructors share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "maskfuse/view.h"

namespace maskfuse {

void check_at_least(std::string_view call, std::string_view name, int64_t value, int64_t least);

/// Refuses a length that is negative or past kMaxLength.
void check_length(std::string_view call, std::string_view name, int64_t length);
void check_lengths(std::string_view call, std::string_view name, std::span<const int64_t> lengths);

inline int64_t longest(std::span<const int64_t> lengths) {
  return lengths.empty() ? 0 : std::ranges::max(lengths);
}

/// A host array [L] or [B, L], as [B, L].
ConstView per_sample_rows(std::string_view call, std::string_view name, const ConstView& array);

/// The rows of an integer array [L] or [B, L].
std::vector<std::vector<int64_t>> integer_rows(std::string_view call, std::string_view name,
                                               const ConstView& array);

/// The lengths between each row's running totals, which must start at 0.
std::vector<std::vector<int64_t>> lengths_between(std::string_view name,
                                                  const std::vector<std::vector<int64_t>>& totals);

/// Refuses documents whose lengths add up to more than the `what` length.
void check_documents_fit(std::string_view what, int64_t total, int64_t length);

/// Text from a caller in printable ASCII, with escapes for other bytes.
std::string printable(std::string_view text);

/// How `repr` shows a list for each sample, or one for all.
std::string rows_text(const std::vector<std::vector<int64_t>>& rows);

/// How `repr` shows an array: "<2x8>".
std::string array_text(const ConstView& array);

}  // namespace maskfuse
