// A padded batch as one row of its real tokens.
#pragma once

#include <optional>
#include <vector>

#include "maskfuse/mask.h"
#include "maskfuse/view.h"

namespace maskfuse {

/// Slots count through the batch: sample b's slot j is b · L + j.
struct Packing {
  std::vector<int64_t> places;     ///< For each slot, its token's index in the row, or −1.
  std::vector<int64_t> sources;    ///< For each token of the row, the first slot that holds it,
  std::vector<int64_t> positions;  ///< and how many kept tokens come before it in its sample.
};

/// Lays the slots that `keep` [B, L] marks end to end, in O(B · L). If `tokens`, [B, L] or
/// [B, L, K], are given, those that begin several samples alike are kept once.
Packing pack(const ConstView& keep, const std::optional<ConstView>& tokens = std::nullopt);

/// A mask of the padded batch, [B, H, L, L], as the mask of the row. `places` is [B, L].
///
/// Each token sees the tokens that its first slot sees, and stands at its entry of `positions`.
Mask packed(const Mask& padded, const ConstView& places);

}  // namespace maskfuse
