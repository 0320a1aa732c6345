// The calls that rearrange samples, and those that describe the cache.
#include "maskfuse/kv_cache.h"

#include <numeric>

#include "cache/state.h"
#include "mask/arguments.h"
#include "mask/rule.h"

namespace maskfuse {
namespace {

using cache::Turn;

/// A turn in which the host is up to date. The change must then `stop` any replays.
struct Change : Turn {
  Change(std::string_view call, cache::State& state) : Turn(state.turns) {
    check_outermost(call);
    state.replay.catch_up(call, state);
  }
};

/// Refuses a length after which the next query would see a key that has been freed.
void check_can_go_on(const cache::State& state, int64_t sample, int64_t length) {
  const Span freed = state.table[sample].freed;
  const int64_t end = std::min<int64_t>(freed.end, round_up(length, state.table.page_size()));
  if (end <= freed.begin) return;
  const Span unseen = state.mask ? state.mask->rule().left_behind(length) : Span();
  if (unseen.begin <= freed.begin && end <= std::min<int64_t>(unseen.end, length)) return;
  fail("KVCache.truncate: lengths[", sample, "] is ", length, ", but the cache's mask has let go ",
       "of keys ", freed.begin, " to ", freed.end - 1,
       "; go back no further than the last append, or to ", freed.begin,
       freed.begin > 0 ? " or less" : "");
}

void check_accepted(const cache::Rows& newest, int64_t sample, std::span<const int64_t> rows) {
  const int64_t first = newest.first_real(sample);
  const int64_t end = first + newest.counts[sample];
  if (std::ranges::adjacent_find(rows, std::greater_equal()) != rows.end() ||
      (!rows.empty() && (rows.front() < first || rows.back() >= end))) {
    fail("KVCache.accept: rows[", sample, "] is ", list_text(rows), "; it must ascend within that ",
         "sample's real rows of the last append, which are range(", first, ", ", end, ")");
  }
}

}  // namespace

KVCache::KVCache(int64_t capacity, std::optional<Mask> mask, int64_t layers, int64_t page_size)
    : state_(std::make_unique<cache::State>(capacity, std::move(mask), layers, page_size)) {}

KVCache::KVCache(KVCache&& other) noexcept = default;
KVCache& KVCache::operator=(KVCache&& other) noexcept = default;
KVCache::~KVCache() = default;

void KVCache::add(int64_t count) {
  constexpr std::string_view kCall = "KVCache.add";
  cache::State& state = *state_;
  const Change change(kCall, state);
  state.check_between_steps(kCall);
  check_length(kCall, "count", count);
  const int64_t batch = state.table.size() + count;
  check_length(kCall, "the batch size", batch);
  state.newest.counts.reserve(std::bit_ceil<uint64_t>(batch));
  state.replay.stop();
  state.table.add(count);
  state.newest.counts.resize(batch);
  state.changed();
}

void KVCache::reorder(std::span<const int64_t> samples) {
  constexpr std::string_view kCall = "KVCache.reorder";
  cache::State& state = *state_;
  const Change change(kCall, state);
  state.check_between_steps(kCall);
  PerSample counts;
  counts.reserve(samples.size());
  for (const int64_t b : samples) {
    if (b < 0 || b >= state.table.size()) {
      fail(kCall, ": samples holds ", b, "; each must be an index below the batch size, ",
           state.table.size());
    }
    counts.push_back(state.newest.counts[b]);
  }
  state.replay.stop();
  state.table.reorder(samples);
  if (state.newest.is_packed) state.newest.width = std::reduce(counts.begin(), counts.end());
  state.newest.counts = std::move(counts);
  state.changed();
}

void KVCache::truncate(const PerSample& lengths) {
  constexpr std::string_view kCall = "KVCache.truncate";
  cache::State& state = *state_;
  const Change change(kCall, state);
  const PerSample kept = cache::for_each_sample(kCall, lengths, state.table.size());
  for (int64_t b = 0; b < std::ssize(kept); ++b) {
    const int64_t length = state.table[b].length;
    cache::check_up_to(kCall, b, kept[b], length);
    check_can_go_on(state, b, kept[b]);
    if (state.step && !state.step->is_captured && kept[b] > length - state.newest.counts[b])
      state.check_between_steps(kCall);
  }
  state.replay.stop();
  for (int64_t b = 0; b < std::ssize(kept); ++b) state.table.truncate(b, kept[b]);
  state.forget_rows();
}

void KVCache::accept(const std::vector<std::vector<int64_t>>& rows, const cuda::Context& context) {
  constexpr std::string_view kCall = "KVCache.accept";
  cache::State& state = *state_;
  const Change change(kCall, state);
  state.check_between_steps(kCall);
  const Device device = state.filled_layer(kCall, 0).form.device;
  cache::PageTable& table = state.table;
  if (rows.size() != 1 && std::ssize(rows) != table.size()) {
    fail(kCall, ": rows has ", rows.size(), " lists; it must have 1, or one for each of the ",
         table.size(), " samples");
  }

  // Rows that are in their slots already stay. The rest move up, into new pages.
  cache::PageTable::Edit edit(table, table.size());
  PerSample lengths(table.size());
  for (int64_t b = 0; b < table.size(); ++b) {
    const std::vector<int64_t>& own = rows[rows.size() == 1 ? 0 : b];
    check_accepted(state.newest, b, own);
    const int64_t first = table[b].length - state.newest.counts[b];
    const auto source = [&](int64_t slot) {
      return first + own[slot - first] - state.newest.first_real(b);
    };
    lengths[b] = first + std::ssize(own);
    int64_t moved = first;
    while (moved < lengths[b] && source(moved) == moved) ++moved;
    edit.open(b, moved, lengths[b], [&](KeyPlace to, int64_t slot, int64_t count) {
      for (int64_t n = 0; n < count; ++n)
        edit.copies().push_back({table.place(b, source(slot + n)), {to.slab, to.row + n}, 1});
    });
  }
  state.replay.stop();
  state.carry_out(*open_memory(device, context), edit, table.size());
  edit.commit();
  for (int64_t b = 0; b < table.size(); ++b) table.truncate(b, lengths[b]);
  state.forget_rows();
}

bool KVCache::reserve(int64_t tokens, const cuda::Context& context) {
  constexpr std::string_view kCall = "KVCache.reserve";
  cache::State& state = *state_;
  const Change change(kCall, state);
  state.check_between_steps(kCall);
  check_length(kCall, "tokens", tokens);
  const auto memory = open_memory(state.filled_layer(kCall, 0).form.device, context);
  return state.replay.reserve(kCall, state, *memory, tokens);
}

PerSample KVCache::lengths() const {
  const Turn turn(state_->turns);
  state_->replay.catch_up("KVCache.lengths", *state_);
  PerSample lengths(state_->table.size());
  for (int64_t b = 0; b < std::ssize(lengths); ++b) lengths[b] = state_->table[b].length;
  return lengths;
}

int64_t KVCache::capacity() const {
  const Turn turn(state_->turns);
  const cache::State& state = *state_;
  if (state.pool.pages() == 0) return state.reserved;
  return state.pool.pages() / std::max<int64_t>(state.table.size(), 1) * state.table.page_size();
}

int64_t KVCache::nbytes() const {
  const Turn turn(state_->turns);
  return state_->table.pages_in_use() * state_->pool.page_bytes();
}

int64_t KVCache::layers() const { return state_->pool.layers(); }

std::optional<TokenForm> KVCache::form(int64_t layer) const {
  const Turn turn(state_->turns);
  const cache::Pool::Layer* found = state_->layer("KVCache", layer);
  return found != nullptr ? std::optional(found->form) : std::nullopt;
}

}  // namespace maskfuse
