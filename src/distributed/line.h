#pragma once

#include <algorithm>

#include "distributed/work.h"

namespace maskfuse::distributed {

/// The tokens in the order in which they are dealt. It is their own, except that within a *fold*
/// they come from either end in turn: first, last, second, …. Any part of a folded causal document
/// then has early keys, which many ranks fetch, together with late ones, which few do.
class Line {
 public:
  explicit Line(const Work& work, Chunks folds = {}) : work_(work), folds_(std::move(folds)) {}

  int64_t pairs(Chunk places) const {
    return pairs_before(places.end) - pairs_before(places.begin);
  }

  /// Estimates the traffic that a cut before this place adds: what the latest query there sees.
  int64_t cut_cost(int32_t place) const {
    const Chunk fold = next_fold(place);
    const int32_t token = fold.begin < place ? untaken(fold, place).end - 1 : place;
    return work_({token, token + 1});
  }

  void add_tokens(Chunk places, Chunks& tokens) const {
    while (places.size() > 0) {
      const Chunk fold = next_fold(places.begin);
      const bool is_inside = fold.begin <= places.begin;
      const int32_t end = std::min(is_inside ? fold.end : fold.begin, places.end);
      if (is_inside) {
        const Chunk outer = untaken(fold, places.begin);
        const Chunk inner = untaken(fold, end);
        tokens.insert(tokens.end(), {{outer.begin, inner.begin}, {inner.end, outer.end}});
      } else {
        tokens.push_back({places.begin, end});
      }
      places.begin = end;
    }
  }

 private:
  /// The first that ends after `place`.
  Chunk next_fold(int32_t place) const {
    const auto fold = std::ranges::upper_bound(folds_, place, {}, &Chunk::end);
    return fold == folds_.end() ? Chunk{INT32_MAX, INT32_MAX} : *fold;
  }

  /// The fold's tokens that come at `place` or later.
  static Chunk untaken(Chunk fold, int32_t place) {
    const int32_t taken = place - fold.begin;
    return {fold.begin + ceil_div(taken, 2), fold.end - taken / 2};
  }

  int64_t pairs_before(int32_t place) const {
    const Chunk fold = next_fold(place);
    return fold.begin < place ? work_({0, fold.end}) - work_(untaken(fold, place))
                              : work_({0, place});
  }

  const Work& work_;
  Chunks folds_;
};

}  // namespace maskfuse::distributed
