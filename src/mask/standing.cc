#include "mask/standing.h"

#include "core/text.h"

namespace maskfuse {

void Agreed::propose(std::optional<IndexMap> map) {
  is_disputed_ |= !map || (is_given_ && *map != map_);
  if (map && !is_given_) map_ = std::move(*map);
  is_given_ = true;
}

std::optional<IndexMap> Agreed::after(const IndexMap& first) const {
  return is_disputed_ ? std::nullopt : std::optional(first.then(map_));
}

Standing::Standing(const Rule& rule, const Frame& frame)
    : extent(frame.keys), rule_(rule), frame_(frame) {
  const Traits& traits = rule.traits();
  if (!traits.places) return;
  rule.place(frame, *this);
  if ((traits.uses_default_offset && query_places.is_disputed()) ||
      (traits.reads_positions && key_positions.is_disputed())) {
    fail("mask: parts of ", rule.repr(), " put one token at two positions. Its trees, selections ",
         "and packed queries must agree, and a selection needs one offset in its whole");
  }
  if (traits.reads_positions && key_positions.is_given()) key_map_.emplace(key_positions.map());
}

template <class Body>
void Standing::for_each_part(const Slab& slab, const Body& body) const {
  const Slab whole = {frame_,    slab.head, slab.first, slab.rows, frame_.keys - frame_.queries,
                      slab.pool, this};
  if (!query_places.is_given()) return body(whole);
  query_places.map().for_each_run(
      slab.first, slab.rows,
      [&](int64_t first, int64_t count, int64_t place) { body(whole.part(first, count, place)); });
}

void Standing::emit(const Slab& slab, RowList& out) const {
  for_each_part(slab, [&](const Slab& part) { rule_.emit(part, out); });
}

bool Standing::outline(const Slab& slab, Bands& out) const {
  bool has_form = !key_map_;
  for_each_part(slab, [&](const Slab& part) { has_form = has_form && rule_.outline(part, out); });
  return has_form;
}

const IndexMap& Standing::positions_of_places() const {
  static const IndexMap same;
  return rule_.traits().selects ? same : key_positions.map();
}

std::optional<IndexMap> Standing::query_positions() const {
  const Traits& traits = rule_.traits();
  Agreed places = query_places;
  for (const PerSample& offsets : traits.offsets) {
    places.propose(IndexMap::shifted(frame_.queries, frame_.own(offsets)));
  }
  if (!places.is_given() || (traits.uses_default_offset && !query_places.is_given())) {
    if (!places.is_given() && traits.is_ambiguous(frame_.queries, frame_.keys)) return {};
    places.propose(IndexMap::shifted(frame_.queries, frame_.keys - frame_.queries));
  }
  if (traits.offsets.size() > 1 || places.is_disputed() || key_positions.is_disputed()) return {};
  return places.map().then(positions_of_places());
}

}  // namespace maskfuse
