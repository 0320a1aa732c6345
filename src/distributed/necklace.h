// Sharing out tokens and work together, with few cuts.
//
// Close the tokens into a ring, and slide an arc that holds half of them around it. On average the
// arc holds half of the work, so somewhere it holds just that. Each half is then split likewise.
// That makes at most two cuts for each rank, and keeps together the neighbours that see each other.
#pragma once

#include <span>

#include "distributed/line.h"

namespace maskfuse::distributed {

/// Adds quotas[r] of the tokens at these places of the line to hands[r], and a like share of their
/// work.
void share_out(const Line& line, const Chunks& tokens, std::span<const int64_t> quotas,
               std::span<Chunks> hands);

/// The chunks in order, with those that touch joined.
Chunks joined(Chunks chunks);

}  // namespace maskfuse::distributed
