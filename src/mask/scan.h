// Reading dense arrays into spans.
#pragma once

#include <span>
#include <string_view>

#include "mask/table.h"

namespace maskfuse {

/// How an array says that a pair is visible.
enum class Encoding : uint8_t { kZeroOrOne, kAdditive };

/// An array [Q, K], [B, Q, K] or [B, H, Q, K], as [B, H, Q, K].
ConstView mask_axes(std::string_view call, std::string_view name, const ConstView& array,
                    Device device = {});

/// A table with the rows of a 4-D array, in order. It refuses values that the encoding lacks.
Table scan(std::string_view call, const ConstView& array, Encoding encoding, bool key_only);

/// Packs `count` contiguous bytes into bits: any byte but 0 is a 1.
void pack_bytes(const uint8_t* bytes, int64_t count, std::span<Word> bits);

}  // namespace maskfuse
