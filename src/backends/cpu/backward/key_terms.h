#pragma once

#include <vector>

#include "backends/cpu/backward/key_sums.h"
#include "backends/cpu/backward/relay.h"

namespace maskfuse::cpu {

/// Brings a block's terms of d_k and d_v to the sums of its head, in their turn. Terms that are
/// early wait in a backlog, so that their thread need not. One for each thread.
template <class Real>
class KeyTerms {
 public:
  KeyTerms(const Problem& problem, const Kernels<Real>& kernels)
      : problem_(problem), kernels_(kernels) {}

  void start(KeySums<Real>& sums, Relay& relay, int64_t step, const TileList& tiles);

  /// Where the terms of the next tile go. `close` says that they are there.
  KeyTarget<Real> open();
  void close();

  /// Waits until all of them have been added.
  void flush() { add_backlog(true); }

 private:
  static constexpr int kBacklogKeys = 16 * kTileKeys;

  void add_backlog(bool waits);
  void advance();
  int32_t end_of(int tile) const { return (*tiles_)[tile].keys.extent().end; }

  const Problem& problem_;
  const Kernels<Real>& kernels_;
  KeySums<Real>* sums_ = nullptr;
  Relay* relay_ = nullptr;
  int64_t step_ = 0;
  const TileList* tiles_ = nullptr;
  std::vector<int32_t> lowest_;  // For each tile, the lowest key from there on.

  Range waiting_ = {};  // The tiles in the backlog,
  Range rows_ = {};     // and their rows in it.
  Scratch<Real> d_k_;
  Scratch<Real> d_v_;
};

}  // namespace maskfuse::cpu
