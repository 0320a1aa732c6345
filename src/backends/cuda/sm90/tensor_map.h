// Arrays as the tensor memory accelerator (TMA) reads and writes them.
#pragma once

#include <cuda.h>

#include "maskfuse/view.h"

namespace maskfuse::cuda::sm90 {

/// Tiles are stored, and copied, as panels of this many columns: the 128 bytes that TMA swizzles.
inline constexpr int kPanelColumns = 64;

/// Whether a 16-bit array [B, H, L, D] has contiguous rows that begin at multiples of 16 bytes.
bool is_mappable(const ConstView& array);

/// A map that copies a panel of `rows` rows from each of `heads` heads. Whatever lies outside the
/// array reads as zero, and is not written.
CUtensorMap map_of(const ConstView& array, int rows, int heads = 1);

}  // namespace maskfuse::cuda::sm90
