#pragma once

#include <vector>

#include "layout/index_map.h"
#include "mask/row_list.h"

namespace maskfuse {

/// Each key stands for a key of another numbering: for its position, or its slot in a whole.
class KeyMap {
 public:
  explicit KeyMap(IndexMap map);

  const IndexMap& map() const { return map_; }

  /// Adds `rows`, which are in the other numbering, to `out` in this one. A solid span that stays
  /// in one piece costs the logarithm of the map's runs.
  void pull(const RowList& rows, BitPool& pool, RowList& out) const;

 private:
  /// Runs begin … end − 1, as node `index` of a binary tree.
  struct Node {
    size_t index;
    size_t begin;
    size_t end;

    Node lower() const { return {2 * index, begin, (begin + end) / 2}; }
    Node upper() const { return {2 * index + 1, (begin + end) / 2, end}; }
  };

  Span measure(Node node);
  void pull(Node node, std::span<const Span> row, BitPool& pool, RowList& out) const;
  void pull(const IndexMap::Run& run, const Span& span, BitPool& pool, RowList& out) const;
  int64_t pulled_origin(const Span& span, BitPool& pool) const;

  void scatter(std::span<const Span> row, const BitPool& pool, std::span<Word> bits) const;

  IndexMap map_;
  std::vector<Span> reach_;  // For each node, from the least value of its runs to the greatest.

  // Each key's value and the key, in ascending order. Only for a map too shuffled for the tree.
  std::vector<std::pair<int32_t, int32_t>> inverse_;
};

}  // namespace maskfuse
