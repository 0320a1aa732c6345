#pragma once

#include <map>
#include <optional>

#include "mask/key_map.h"
#include "mask/rule.h"

namespace maskfuse {

/// A map that several parts of an expression may give. That they differ matters only if it is read.
class Agreed {
 public:
  /// Nothing stands for a part that cannot tell.
  void propose(std::optional<IndexMap> map);

  bool is_given() const { return is_given_; }
  bool is_disputed() const { return is_disputed_; }

  /// If none is given, each index goes to itself.
  const IndexMap& map() const { return map_; }
  std::optional<IndexMap> after(const IndexMap& first) const;

 private:
  IndexMap map_;
  bool is_given_ = false;
  bool is_disputed_ = false;
};

/// Where the tokens of one sample stand under one expression.
class Standing {
 public:
  /// Asks each part of `rule`, and refuses a dispute on what the rule reads.
  Standing(const Rule& rule, const Frame& frame);

  /// Adds the rule's rows for a slab, whatever its offset and standing were.
  void emit(const Slab& slab, RowList& out) const;

  /// The same for `Rule::outline`.
  bool outline(const Slab& slab, Bands& out) const;

  /// Each query's position, unless the parts disagree.
  std::optional<IndexMap> query_positions() const;

  /// From slots to positions. Null if they are the same, or if the rule compares none.
  const KeyMap* key_map() const { return key_map_ ? &*key_map_ : nullptr; }

  /// Takes a query's place to its position.
  const IndexMap& positions_of_places() const;

  // What `Rule::place` may set.
  Agreed query_places;  ///< The slot at which each stands or, in a selection, its position.
  Agreed key_positions;
  int32_t extent;  ///< Positions lie below it.
  Agreed whole_queries;
  Agreed whole_keys;
  std::map<const Rule*, std::unique_ptr<Standing>> wholes;  ///< For each selection.

 private:
  template <class Body>
  void for_each_part(const Slab& slab, const Body& body) const;

  const Rule& rule_;
  Frame frame_;
  std::optional<KeyMap> key_map_;
};

}  // namespace maskfuse
