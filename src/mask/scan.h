// Reading dense arrays into spans.
#pragma once

#include <string_view>

#include "mask/row_packer.h"
#include "mask/table.h"

namespace maskfuse {

/// An array [Q, K], [B, Q, K] or [B, H, Q, K], as [B, H, Q, K].
ConstView mask_axes(std::string_view call, std::string_view name, const ConstView& array,
                    Device device = {});

/// A table with the rows of a 4-D array, in order. It refuses values that the encoding lacks.
Table scan(std::string_view call, const ConstView& array, Encoding encoding, bool key_only);

}  // namespace maskfuse
