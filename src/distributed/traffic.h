// Which keys each rank needs from the others.
#pragma once

#include <functional>
#include <span>

#include "distributed/work.h"

namespace maskfuse::distributed {

/// A chunk of a rank's tokens.
struct Holding : Chunk {
  int32_t owner;
  int32_t shift;  ///< From a token's index in the whole to its index among the owner's.
};

/// In the order of the sequence.
std::vector<Holding> holdings_of(std::span<const Chunks> hands);

/// Some of keys 64 · word … 64 · word + 63, which `owner` holds and another rank needs.
struct Need {
  int32_t owner;
  int32_t word;
  Word bits;
  int32_t shift;  ///< That of their `Holding`.
};

using VisitNeeds = std::function<void(int64_t rank, std::span<const Need> needs)>;

/// Calls `visit` with each rank's needs, in order of key, and gives the loads but for their pairs.
std::vector<RankLoad> survey(const Plan& plan, std::span<const Chunks> hands,
                             const VisitNeeds& visit);

/// The most keys that any rank sends, or receives.
int64_t busiest_link(std::span<const RankLoad> loads);

}  // namespace maskfuse::distributed
