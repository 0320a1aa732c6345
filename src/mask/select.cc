// `mask.select(…)`: some rows and keys of a larger mask, with their positions.
#include "core/text.h"
#include "mask/arguments.h"
#include "mask/standing.h"

namespace maskfuse {
namespace {

constexpr std::string_view kSelect = "mask.select";

IndexMap chosen(std::string_view name, Mask::Indices indices, int64_t length) {
  if (!indices) return IndexMap::shifted(length, 0);
  check_length(kSelect, concat("the number of ", name), std::ssize(*indices));
  IndexMap map;
  for (const int64_t index : *indices) {
    if (index < 0 || index >= length) {
      fail(kSelect, ": ", name, " holds ", index, "; each must be an index below ", length);
    }
    map.add(index);
  }
  return map;
}

std::string chosen_text(std::string_view name, const IndexMap& map, int64_t length) {
  if (map == IndexMap::shifted(length, 0)) return "";
  if (map.runs().size() == 1) {
    const int64_t first = map.runs()[0].value;
    return concat(", ", name, "=slice(", first, ", ", first + map.size(), ")");
  }
  std::vector<int64_t> indices;
  for (const IndexMap::Run& run : map.runs()) {
    for (int32_t n = 0; n < run.count; ++n) indices.push_back(run.value + n);
  }
  return concat(", ", name, "=", list_text(indices));
}

class Selection final : public Rule {
 public:
  Selection(const Mask& whole, int64_t q_len, int64_t k_len, IndexMap queries, IndexMap keys)
      : Rule(part_traits(whole, queries.size(), keys.size()), {whole}),
        q_len_(q_len),
        k_len_(k_len),
        queries_(std::move(queries)),
        keys_(std::move(keys)) {
    check_fits(kSelect, whole, {traits().batch, traits().heads, q_len, k_len});
  }

  void place(const Frame& frame, Standing& standing) const override {
    auto& whole = standing.wholes[this];
    if (whole) return;
    whole = std::make_unique<Standing>(operand().rule(), Frame(frame.sample, q_len_, k_len_));
    const std::optional<IndexMap> positions = whole->query_positions();
    standing.query_places.propose(positions ? std::optional(queries_.then(*positions)) : positions);
    standing.key_positions.propose(whole->key_positions.after(keys_.map()));
    standing.extent = std::max(standing.extent, whole->extent);
    standing.whole_queries.propose(whole->whole_queries.after(queries_));
    standing.whole_keys.propose(whole->whole_keys.after(keys_.map()));
  }

  void emit(const Slab& slab, RowList& out) const override {
    const Standing& whole = *slab.standing->wholes.at(this);
    RowList rows;
    queries_.for_each_run(slab.first, slab.rows, [&](int64_t, int64_t count, int64_t first) {
      whole.emit(slab.part(first, count, 0), rows);
    });
    keys_.pull(rows, slab.pool, out);
  }

  void write(Writer& out) const override {
    out("selection", operand(), q_len_, k_len_);
    for (const IndexMap* map : {&queries_, &keys_.map()}) {
      out(std::ssize(map->runs()));
      for (const IndexMap::Run& run : map->runs()) out(run.value, run.count);
    }
  }

  std::string repr() const override {
    return concat(operand().rule().repr_within(Precedence::kCall), ".select(", q_len_, ", ", k_len_,
                  chosen_text("queries", queries_, q_len_),
                  chosen_text("keys", keys_.map(), k_len_), ")");
  }

 private:
  static Traits part_traits(const Mask& whole, int64_t queries, int64_t keys) {
    const Traits& inner = whole.rule().traits();
    Traits traits;
    static_cast<MaskExtents&>(traits) = inner;
    traits.queries = queries;
    traits.keys = keys;
    traits.grid = inner.grid;
    traits.by_sample |= inner.batch != 1;  // Offsets that the whole ignores still give positions.
    traits.places = traits.places_queries = traits.selects = true;
    traits.depth = inner.depth + 1;
    traits.terms = inner.terms + 1;
    return traits;
  }

  int64_t q_len_;
  int64_t k_len_;
  IndexMap queries_;
  KeyMap keys_;
};

IndexMap read_chosen(Reader& in, int64_t length) {
  IndexMap map;
  for (int64_t runs = in.count(); runs > 0; --runs) {
    const int64_t first = in.number(0, length);
    map.add(first, in.number(1, length - first));
    check_length(kSelect, "the number chosen", map.size());
  }
  return map;
}

}  // namespace

Mask Mask::select(int64_t q_len, int64_t k_len, Indices queries, Indices keys) const {
  check_length(kSelect, "q_len", q_len);
  check_length(kSelect, "k_len", k_len);
  return make_mask<Selection>(*this, q_len, k_len, chosen("queries", queries, q_len),
                              chosen("keys", keys, k_len));
}

Mask read_selection(Reader& in) {
  const Mask whole = in.mask();
  const int64_t q_len = in.length();
  const int64_t k_len = in.length();
  IndexMap queries = read_chosen(in, q_len);
  return make_mask<Selection>(whole, q_len, k_len, std::move(queries), read_chosen(in, k_len));
}

}  // namespace maskfuse
