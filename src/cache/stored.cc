// The stored form of a cache. Format 1 is these numbers, as little-endian int64:
//
//   the format, capacity, layers, page size, batch size and dtype
//   the last append's width, and whether it was padded on the left, and whether packed
//   for each sample: its length, its real rows in that append, and its pages, −1 if freed
//   for each layer: 0 before its first append, or else 1, its heads, D and Dv
//
// Pages are numbered as they first appear, so samples share what they shared. Each layer's keys
// [Hkv, T, D] and values [Hkv, T, Dv] follow: the pages' used slots, in order. An unused slot holds
// whatever the memory held before, so none is stored.
#include <cstring>
#include <utility>

#include "cache/state.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kFormat = 1;
constexpr std::array kDTypes = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                DType::kFloat64};

/// The pages in their stored order.
struct Pages {
  explicit Pages(const cache::PageTable& table) {
    for (int64_t b = 0; b < table.size(); ++b) {
      for (int64_t slot = 0; slot < table[b].length; slot += table.page_size()) {
        const KeyPlace place = table.place(b, slot);
        if (place.slab == cache::kNoPage) continue;
        const auto [entry, is_new] = numbers.try_emplace(place.slab, std::ssize(runs));
        if (is_new) runs.push_back({place, {}, 0});
        int64_t& used = runs[entry->second].count;
        used = std::max(used, std::min(table.page_size(), table[b].length - slot));
      }
    }
    for (TokenRun& run : runs) {
      run.to = {0, tokens};
      tokens += run.count;
    }
  }

  std::map<int64_t, int64_t> numbers;
  Mirrored<TokenRun> runs;  ///< From the pages to the stored tokens.
  int64_t tokens = 0;
};

void check_intact(bool holds) {
  if (!holds) fail("KVCache: the stored cache is damaged");
}

class Numbers {
 public:
  explicit Numbers(std::string_view bytes) : rest_(std::as_bytes(std::span(bytes))) {}

  std::span<const std::byte> bytes(size_t count) {
    check_intact(count <= rest_.size());
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }

  int64_t next(int64_t least = 0, int64_t most = kMaxLength) {
    int64_t value = 0;
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    check_intact(value >= least && value <= most);
    return value;
  }

  int64_t left() const { return std::ssize(rest_); }

 private:
  std::span<const std::byte> rest_;
};

void read_samples(Numbers& in, int64_t batch, cache::State& state) {
  cache::Rows& newest = state.newest;
  newest = {in.next(0, INT64_MAX), in.next(0, 1) != 0 ? Side::kLeft : Side::kRight,
            in.next(0, 1) != 0};
  const auto size = static_cast<int32_t>(state.table.page_size());
  std::vector<cache::Sample> samples;
  int64_t pages = 0;
  int64_t rows = 0;
  while (std::ssize(samples) < batch) {
    cache::Sample& sample = samples.emplace_back(cache::Sample{in.next()});
    const int64_t count =
        newest.counts.emplace_back(in.next(0, std::min(sample.length, newest.width)));
    rows += count;
    for (int32_t slot = 0; slot < sample.length; slot += size) {
      const int32_t page = sample.pages.emplace_back(in.next(cache::kNoPage, pages));
      pages += page == pages ? 1 : 0;
      if (page != cache::kNoPage) continue;
      if (sample.freed.end == 0) sample.freed = {slot, slot};
      check_intact(sample.freed.end == slot && slot + size <= sample.length - count);
      sample.freed.end += size;
    }
  }
  check_intact(newest.is_packed ? rows == newest.width && newest.side == Side::kRight
                                : newest.width <= kMaxLength);
  state.table = cache::PageTable(size, std::move(samples));
}

}  // namespace

std::string KVCache::serialise(const cuda::Context& context) const {
  constexpr std::string_view kCall = "KVCache.serialise";
  cache::State& state = *state_;
  const cache::Turn turn(state.turns);
  state.replay.catch_up(kCall, state);
  state.check_between_steps(kCall);
  const cache::PageTable& table = state.table;
  const Pages pages(table);
  const TokenForm common = state.pool.any() != nullptr ? state.pool.any()->form : TokenForm();

  std::vector<int64_t> head = {kFormat,
                               state.reserved,
                               layers(),
                               table.page_size(),
                               table.size(),
                               std::ranges::find(kDTypes, common.dtype) - kDTypes.begin(),
                               state.newest.width,
                               state.newest.side == Side::kLeft,
                               state.newest.is_packed};
  for (int64_t b = 0; b < table.size(); ++b) {
    head.insert(head.end(), {table[b].length, state.newest.counts[b]});
    for (const int32_t page : std::span(table[b].pages).first(table.pages_for(table[b].length)))
      head.push_back(page == cache::kNoPage ? page : pages.numbers.at(page));
  }
  for (int64_t index = 0; index < layers(); ++index) {
    const cache::Pool::Layer* layer = state.pool[index];
    head.push_back(layer != nullptr ? 1 : 0);
    if (layer != nullptr)
      head.insert(head.end(), {layer->form.heads, layer->form.key_size, layer->form.value_size});
  }

  std::string result(reinterpret_cast<const char*>(head.data()), std::span(head).size_bytes());
  size_t at = result.size();
  result.resize(at + state.pool.page_bytes() / table.page_size() * pages.tokens);
  for (int64_t index = 0; index < layers() && pages.tokens > 0; ++index) {
    const cache::Pool::Layer& layer = *state.pool[index];
    const auto memory = open_memory(common.device, context);
    const int64_t bytes = cache::bytes_of(layer.form, 1, pages.tokens);
    const cache::Pair packed = cache::lay_out(layer.form, memory->scratch(bytes), 1, pages.tokens);
    const auto [keys, values] = state.pool.arrays(layer);
    memory->copy({{{keys, packed[0]}, {values, packed[1]}}}, memory->upload(pages.runs));
    memory->download(packed[0].data, std::as_writable_bytes(std::span(result)).subspan(at, bytes));
    at += bytes;
  }
  return result;
}

KVCache KVCache::deserialise(std::string_view bytes, std::optional<Mask> mask, Device device,
                             const cuda::Context& context) {
  Numbers in(bytes);
  if (const int64_t format = in.next(); format != kFormat) {
    fail("KVCache: this cache was stored in format ", format, ", and this maskfuse reads format ",
         kFormat, "; upgrade maskfuse");
  }
  const std::array sizes = {in.next(), in.next(), in.next(), in.next()};
  const auto [reserved, layers, page_size, batch] = sizes;
  KVCache result(reserved, std::move(mask), layers, page_size);
  cache::State& state = *result.state_;
  const DType dtype = kDTypes[in.next(0, kDTypes.size() - 1)];
  read_samples(in, batch, state);

  Pages pages(state.table);
  for (TokenRun& run : pages.runs) std::swap(run.from, run.to);
  std::vector<std::optional<TokenForm>> forms(layers);
  for (auto& form : forms) {
    if (in.next(state.table.longest() > 0 ? 1 : 0, 1) == 0) continue;
    form = {in.next(), in.next(1, kMaxHeadSize), in.next(1, kMaxHeadSize), dtype, device};
  }
  for (int64_t index = 0; index < layers; ++index) {
    const std::optional<TokenForm>& form = forms[index];
    if (!form) continue;
    const auto stored = in.bytes(cache::bytes_of(*form, 1, pages.tokens));
    const auto memory = open_memory(device, context);
    cache::Pool::Layer layer = {*form};
    cache::PageTable::Edit nothing(state.table, batch);
    state.carry_out(*memory, nothing, batch, &layer);
    auto* const data = static_cast<std::byte*>(const_cast<void*>(memory->upload(stored, Memo())));
    const cache::Pair packed = cache::lay_out(*form, data, 1, pages.tokens);
    const auto [keys, values] = state.pool.arrays(layer);
    memory->copy({{{packed[0], keys}, {packed[1], values}}}, memory->upload(pages.runs));
    state.pool.begin(index, std::move(layer));
  }
  check_intact(in.left() == 0);
  return result;
}

}  // namespace maskfuse
