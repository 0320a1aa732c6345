// One sequence over many ranks: who holds which tokens, and who sends which keys to whom.
//
// Nothing here communicates. Ranks that give the same arguments get the same answers.
#pragma once

#include <cstdint>
#include <vector>

#include "maskfuse/mask.h"

namespace maskfuse::distributed {

/// Tokens begin … end − 1.
struct Chunk {
  int32_t begin = 0;
  int32_t end = 0;

  int32_t size() const { return end - begin; }
};

/// Sorted and disjoint.
using Chunks = std::vector<Chunk>;

/// What self-attention costs one rank.
struct RankLoad {
  int64_t pairs = 0;     ///< That its queries see, over the samples and heads that differ.
  int64_t sent = 0;      ///< Keys, each counted once for every rank that it goes to.
  int64_t received = 0;  ///< Keys.
};

/// One all-to-all, as one rank takes part in it. Each list holds rank 0's keys, then rank 1's, ….
struct Stage {
  std::vector<int32_t> sent;      ///< Indices into this rank's own tokens.
  std::vector<int32_t> received;  ///< Indices into the whole sequence.
  std::vector<int32_t> sent_counts;
  std::vector<int32_t> received_counts;
};

/// Some of a rank's queries, and the range of its own keys that they see. Both index its own
/// tokens.
struct Piece {
  Chunk queries;
  Chunk keys;
};

/// How one rank gets the keys that its queries see, in any sample or head, and no others.
struct Route {
  std::vector<int32_t> askers;  ///< Its own tokens whose queries see another rank's keys.
  std::vector<Stage> stages;    ///< As many on every rank. Each moves about a shard's keys at most.

  /// Its work on its own keys, in like parts: one to do before each stage, and one after the last.
  /// So every exchange has work to hide behind, and ranks reach each stage at about the same time.
  std::vector<Piece> pieces;
};

/// A sequence's tokens, dealt so that ranks hold equally many, have equal work and send little.
class Deal {
 public:
  /// The shape must have as many queries as keys.
  Deal(const Mask& mask, const MaskShape& shape, int64_t ranks);

  const Chunks& chunks(int64_t rank) const;
  const std::vector<RankLoad>& loads() const { return loads_; }

  /// For any mask of the same length, although only that of the deal is sure to be balanced.
  Route route(const Mask& mask, const MaskShape& shape, int64_t rank) const;

 private:
  int64_t length_;
  std::vector<Chunks> hands_;
  std::vector<RankLoad> loads_;
};

}  // namespace maskfuse::distributed
