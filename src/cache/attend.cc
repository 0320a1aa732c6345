// Attention over the pages. What a step works out for one layer serves the others.
#include "cache/state.h"
#include "core/checks.h"
#include "core/elements.h"
#include "mask/arguments.h"
#include "mask/filled.h"
#include "maskfuse/runtime.h"

namespace maskfuse {
namespace cache {

/// Samples that one call of a kernel serves.
struct Part {
  int64_t batch = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  Mask mask;
  Mirrored<int32_t> pages;
  Mirrored<TokenRun> from_packed;  ///< For packed rows: where each sample's lie.
  Mirrored<TokenRun> to_packed;
};

struct Attending {
  struct Request {
    const Rule* extra;
    bool is_causal;
    bool is_packed;
    int64_t queries;
    std::optional<uint64_t> capture;

    bool operator==(const Request&) const = default;
  };

  Request request;
  std::optional<Mask> extra;  ///< So that no other rule takes its address.
  std::vector<Part> parts;
};

namespace {

constexpr std::string_view kAttend = "KVCache.attend";

Mask rule_of(const State& state, const std::optional<Mask>& extra, bool is_causal) {
  std::optional<Mask> rule = is_causal ? std::optional(causal()) : std::nullopt;
  for (const auto& more : {state.mask, extra}) {
    if (more) rule = rule ? *rule & *more : more;
  }
  if (const int64_t batch = rule ? rule->extents().batch : 1;
      batch != 1 && batch != state.table.size()) {
    fail(kAttend, ": the mask ", rule->repr(), " is for batch size ", batch, ", but the cache has ",
         state.table.size(), " samples; they must agree");
  }
  return rule.value_or(Mask());
}

CachedSample cached_sample(const State& state, int64_t b, int64_t queries) {
  const Rows& newest = state.newest;
  const Sample& sample = state.table[b];
  const int64_t first = sample.length - newest.counts[b];
  const int64_t origin = first - newest.first_real(b);
  const int64_t rows = newest.is_packed ? newest.counts[b] : newest.width;
  const int64_t offset = queries == rows ? origin : sample.length - queries;
  return {b,
          {sample.length, rows, origin, first, newest.is_packed},
          offset,
          queries == rows ? first : offset,
          sample.freed};
}

Part part_of(const State& state, const Mask& rule, std::span<const int64_t> members,
             int64_t queries) {
  Part part = {.batch = std::ssize(members), .queries = queries};
  for (const int64_t b : members) part.keys = std::max(part.keys, state.table[b].length);
  if (rule.extents().keys) part.keys = state.table.longest();
  const int64_t pages = state.table.pages_for(part.keys);
  part.pages.reserve(part.batch * pages);
  std::vector<CachedSample> samples;
  samples.reserve(members.size());
  bool is_plain = &rule.rule() == &causal().rule() || &rule.rule() == &Mask().rule();
  for (const int64_t b : members) {
    state.table.list_pages(b, pages, part.pages);
    const CachedSample& sample = samples.emplace_back(cached_sample(state, b, queries));
    is_plain &= sample.filling.length == part.keys && sample.offset == part.keys - queries &&
                sample.freed.end == 0;
  }
  part.mask = rule;
  if (!is_plain) part.mask = filled(rule, std::move(samples));
  return part;
}

Part whole_batch(const State& state, const Mask& rule, int64_t queries) {
  check_length(kAttend, "the query length", queries);
  PerSample all(state.table.size());
  for (int64_t b = 0; b < std::ssize(all); ++b) all[b] = b;
  return part_of(state, rule, all, queries);
}

/// Samples with equally many rows go together, so each gets the kernel that it would get alone.
std::vector<Part> packed_parts(const State& state, const Mask& rule) {
  const PerSample& counts = state.newest.counts;
  std::map<int64_t, PerSample> by_count;
  PerSample starts(counts.size());
  for (int64_t b = 0, start = 0; b < std::ssize(counts); start += counts[b++]) {
    if (counts[b] > 0) by_count[counts[b]].push_back(b);
    starts[b] = start;
  }
  std::vector<Part> parts;
  for (const auto& [count, members] : by_count) {
    Part& part = parts.emplace_back(part_of(state, rule, members, count));
    for (int64_t n = 0; n < part.batch; ++n) {
      part.from_packed.push_back({{0, starts[members[n]]}, {n, 0}, count});
      part.to_packed.push_back({{n, 0}, {0, starts[members[n]]}, count});
    }
  }
  return parts;
}

std::shared_ptr<const Attending> attending(State& state, Memory& memory,
                                           const std::optional<Mask>& extra,
                                           const Attending::Request& request) {
  constexpr size_t kRemembered = 4;
  for (const auto& known : state.attendings) {
    if (known->request == request) return known;
  }
  const Mask rule = rule_of(state, extra, request.is_causal);
  auto made = std::make_shared<Attending>(Attending{request, extra});
  if (request.capture) {
    made->parts.push_back({.mask = state.replay.mask(state, memory, rule, request.queries)});
  } else if (request.is_packed) {
    made->parts = packed_parts(state, rule);
  } else {
    made->parts.push_back(whole_batch(state, rule, request.queries));
  }
  if (state.attendings.size() == kRemembered) state.attendings.erase(state.attendings.begin());
  return state.attendings.emplace_back(std::move(made));
}

/// The queries and results of a call.
struct Arrays {
  ConstView q;
  View out;
  std::optional<View> lse;
};

void attend_part(Memory& memory, const Part& part, const Pair& pool, const Arrays& arrays,
                 Options& options) {
  const int64_t pages = part.batch > 0 ? std::ssize(part.pages) / part.batch : 0;
  options.layout = {part.keys,
                    view(memory.upload(part.pages).data(), {part.batch, pages}, arrays.q.device)};
  attention(arrays.q, pool[0], pool[1], part.mask, arrays.out, options, arrays.lse);
}

/// The part's rows of a packed array, as a batch: in place if they are neighbours, else new memory.
template <class Void>
BasicView<Void> unpacked(Memory* memory, const Part& part, BasicView<Void> array) {
  array.shape[0] = part.batch;
  array.shape[2] = part.queries;
  if (memory == nullptr) {
    array.data = array.at(0, 0, part.from_packed[0].from.row);
    array.strides[0] = part.queries * array.strides[2];
    return array;
  }
  const auto [batch, heads, queries, channels] = array.shape;
  array.strides = {heads * queries * channels, queries * channels, channels, 1};
  array.data = memory->scratch(batch * array.strides[0] * size_of(array.dtype));
  return array;
}

void attend_packed(Memory& memory, const Part& part, const Pair& pool, const Arrays& packed,
                   Options& options) {
  const int64_t reach = part.from_packed.back().from.row - part.from_packed[0].from.row;
  Memory* const apart = reach > (part.batch - 1) * part.queries ? &memory : nullptr;
  Arrays own = {unpacked(apart, part, packed.q), unpacked(apart, part, packed.out)};
  if (packed.lse) own.lse = unpacked(apart, part, *packed.lse);
  if (apart == nullptr) return attend_part(memory, part, pool, own, options);
  const auto [data, dtype, rank, shape, strides, device] = own.q;
  const View q = {const_cast<void*>(data), dtype, rank, shape, strides, device};
  memory.copy({{{packed.q, q}}}, memory.upload(part.from_packed));
  attend_part(memory, part, pool, own, options);
  memory.copy({{{own.out, packed.out}, {own.lse.value_or(View()), packed.lse.value_or(View())}}},
              memory.upload(part.to_packed));
}

void check_arrays(const TokenForm& form, int64_t batch, const Arrays& arrays) {
  const auto& [q, out, lse] = arrays;
  const int64_t heads = q.shape[1];
  const int64_t queries = q.shape[2];
  Argument(kAttend, "q", q)
      .has_rank(4, 4, "4-D, [B, H, Lq, D]")
      .has_shape({batch, heads, queries, form.key_size}, "the cache's [B, H, Lq, D]")
      .has_dtype(form.dtype)
      .is_on(form.device);
  check_length(kAttend, "the query length", queries);
  Argument(kAttend, "out", out)
      .has_shape({batch, heads, queries, form.value_size}, "[B, H, Lq, Dv]")
      .has_dtype(form.dtype)
      .is_on(form.device)
      .is_writable();
  if (!lse) return;
  Argument(kAttend, "lse", *lse)
      .has_shape({batch, heads, queries}, "[B, H, Lq]")
      .has_dtype(wide_dtype(form.dtype))
      .is_on(form.device)
      .is_writable();
}

}  // namespace
}  // namespace cache

void KVCache::attend(const ConstView& q, const View& out, const std::optional<Mask>& extra,
                     const Options& options, const std::optional<View>& lse, int64_t layer,
                     bool is_causal) const {
  using cache::kAttend;
  cache::State& state = *state_;
  const cache::Turn turn(state.turns);
  const cache::Pool::Layer& own = state.filled_layer(kAttend, layer);
  const cache::Pair pool = state.pool.arrays(own);
  const auto memory = open_memory(own.form.device, options.cuda,
                                  options.threads > 0 ? options.threads : get_num_threads());
  const cache::Arrays arrays = {q, out, lse};
  const std::optional<uint64_t> capture = memory->capture();
  if (!capture) state.replay.catch_up(kAttend, state);
  const bool is_packed = !capture && state.newest.is_packed && state.table.size() != 1 &&
                         q.shape[0] == 1 && q.shape[2] == state.newest.width;
  cache::check_arrays(own.form, is_packed ? 1 : state.table.size(), arrays);
  if (is_packed && options.bias) fail(kAttend, ": packed rows take no bias; pad them instead");
  if (out.empty()) return;

  const auto attending = cache::attending(
      state, *memory, extra,
      {extra ? &extra->rule() : nullptr, is_causal, is_packed, q.shape[2], capture});
  if (capture)
    return state.replay.attend(*memory, q, pool, attending->parts[0].mask, out, options, lse);
  Options paged = options;
  for (const cache::Part& part : attending->parts)
    (is_packed ? cache::attend_packed : cache::attend_part)(*memory, part, pool, arrays, paged);
}

Mask KVCache::mask(int64_t queries, const std::optional<Mask>& extra, bool is_causal) const {
  cache::State& state = *state_;
  const cache::Turn turn(state.turns);
  state.filled_layer(cache::kAttend, 0);
  state.replay.catch_up(cache::kAttend, state);
  return cache::whole_batch(state, cache::rule_of(state, extra, is_causal), queries).mask;
}

}  // namespace maskfuse
