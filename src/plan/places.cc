#include "plan/places.h"

#include <numeric>

#include "core/text.h"
#include "mask/standing.h"

namespace maskfuse {
namespace {

/// From a map for each sample. It takes a table only where a shift will not do.
Numbering numbering(std::span<const IndexMap> maps, std::vector<std::vector<int32_t>>& tables) {
  if (maps.empty() || maps[0].size() == 0) return {};
  if (std::ranges::count(maps, maps[0]) == std::ssize(maps)) maps = maps.first(1);
  if (maps.size() == 1 && maps[0].runs().size() == 1) return {.shift = maps[0].runs()[0].value};
  const int64_t length = maps[0].size();
  check_plan_bytes(static_cast<double>(maps.size()) * static_cast<double>(length) *
                   sizeof(int32_t));
  std::vector<int32_t>& table = tables.emplace_back(maps.size() * length);
  auto entry = table.begin();
  for (const IndexMap& map : maps) {
    for (const IndexMap::Run& run : map.runs()) {
      std::iota(entry, entry + run.count, run.value);
      entry += run.count;
    }
  }
  return {table.data(), maps.size() > 1 ? length : 0, std::ssize(table)};
}

}  // namespace

std::shared_ptr<const Places> Places::of(std::string_view call, const Mask& mask,
                                         const MaskShape& shape, Wanted wanted) {
  if (!wanted.positions && !mask.rule().traits().selects) {
    static const std::shared_ptr<const Places> as_stored(new Places(call, Mask(), {}, {}));
    return as_stored;
  }
  return mask.rule().plans().get<Places>(
      {shape.queries, shape.keys, wanted.positions, wanted.wholes},
      [&] { return Places(call, mask, shape, wanted); });
}

Places::Places(std::string_view call, const Mask& mask, const MaskShape& shape, Wanted wanted) {
  const Traits& traits = mask.rule().traits();
  if (wanted.positions && traits.offsets.empty()) check_unambiguous(call, traits, shape);
  std::vector<IndexMap> queries;
  std::vector<IndexMap> keys;
  for (int64_t sample = 0; sample < traits.batch; ++sample) {
    const Standing standing(mask.rule(), Frame(sample, shape.queries, shape.keys));
    if (wanted.wholes && sample == 0) {
      if (standing.whole_queries.is_disputed() || standing.whole_keys.is_disputed()) {
        fail(call, ": dropout needs one whole, but parts of the mask ", mask.repr(),
             " select differently; combine the masks first, and then select");
      }
      view_.whole_queries = numbering({&standing.whole_queries.map(), 1}, tables_);
      view_.whole_keys = numbering({&standing.whole_keys.map(), 1}, tables_);
    }
    if (!wanted.positions) break;
    std::optional<IndexMap> positions = standing.query_positions();
    if (!positions) {
      fail(call, ": alibi needs one position for each token, but parts of the mask ", mask.repr(),
           " have different offsets or trees; put a single .at(...) around the whole mask");
    }
    queries.push_back(std::move(*positions));
    keys.push_back(standing.key_positions.map());
  }
  view_.query_positions = numbering(queries, tables_);
  view_.key_positions = numbering(keys, tables_);
}

}  // namespace maskfuse
