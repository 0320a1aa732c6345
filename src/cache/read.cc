// Copies of a layer's tokens, each in its slot.
#include "cache/state.h"
#include "core/checks.h"
#include "maskfuse/runtime.h"

namespace maskfuse {
namespace {

constexpr std::string_view kRead = "KVCache.read";

void read_into(const cache::State& state, const cache::Pool::Layer& layer, Memory& memory,
               const cache::Pair& targets) {
  const cache::PageTable& table = state.table;
  Mirrored<TokenRun> runs;
  for (int64_t b = 0; b < table.size(); ++b) {
    for (int64_t slot = 0; slot < table[b].length; slot += table.page_size()) {
      if (const KeyPlace place = table.place(b, slot); place.slab != cache::kNoPage)
        runs.push_back({place, {b, slot}, std::min(table.page_size(), table[b].length - slot)});
    }
  }
  const auto [keys, values] = state.pool.arrays(layer);
  memory.copy({{{keys, targets[0]}, {values, targets[1]}}}, memory.upload(runs));
}

ConstView kept_copy(cache::State& state, int64_t index, int which) {
  const cache::Turn turn(state.turns);
  if (state.layer(kRead, index) == nullptr) return {};
  const cache::Pool::Layer& layer = state.filled_layer(kRead, index);
  if (!layer.form.device.is_host())
    fail<TypeError>(
        "KVCache: keys() and values() are for a cache on the host; on a GPU, call read");
  cache::State::Copy& copy = state.copies[index];
  if (copy.is_stale) {
    const int64_t slots = state.table.longest();
    copy.bytes.assign(cache::bytes_of(layer.form, state.table.size(), slots), std::byte{});
    copy.arrays = cache::lay_out(layer.form, copy.bytes.data(), state.table.size(), slots);
    read_into(state, layer, *open_memory({}, {}, get_num_threads()), copy.arrays);
    copy.is_stale = false;
  }
  return copy.arrays[which];
}

}  // namespace

void KVCache::read(const std::optional<View>& keys, const std::optional<View>& values,
                   const CacheOptions& options) const {
  cache::State& state = *state_;
  const cache::Turn turn(state.turns);
  const cache::Pool::Layer& layer = state.filled_layer(kRead, options.layer);
  state.replay.catch_up(kRead, state);
  const TokenForm& form = layer.form;
  const auto checked = [&](std::string_view name, const std::optional<View>& array, int64_t size) {
    if (!array) return View();
    Argument(kRead, name, *array)
        .has_shape({state.table.size(), form.heads, state.table.longest(), size},
                   "[B, Hkv, longest length, D]")
        .has_dtype(form.dtype)
        .is_on(form.device)
        .is_writable();
    return *array;
  };
  const cache::Pair targets = {checked("keys", keys, form.key_size),
                               checked("values", values, form.value_size)};
  const int threads = options.threads > 0 ? options.threads : get_num_threads();
  read_into(state, layer, *open_memory(form.device, options.cuda, threads), targets);
}

ConstView KVCache::keys(int64_t layer) const { return kept_copy(*state_, layer, 0); }
ConstView KVCache::values(int64_t layer) const { return kept_copy(*state_, layer, 1); }

}  // namespace maskfuse
