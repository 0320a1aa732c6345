// Checks and readers that the mask constructors share.
#pragma once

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

/// A host array [L] or [B, L], as [B, L].
ConstView per_sample_rows(std::string_view call, std::string_view name, const ConstView& array);

/// The rows of an integer array [L] or [B, L].
std::vector<std::vector<int64_t>> integer_rows(std::string_view call, std::string_view name,
                                               const ConstView& array);

/// How `repr` shows an array: "<2x8>".
std::string array_text(const ConstView& array);

}  // namespace maskfuse
