#include "cache/replay.h"

#include <stdexcept>

#include "backends/stepper.h"
#include "cache/state.h"
#include "mask/arguments.h"
#include "mask/rule.h"

namespace maskfuse::cache {
namespace {

bool are_all_real(const Rows& rows) {
  return !rows.is_packed && std::ranges::count(rows.counts, rows.width) == std::ssize(rows.counts);
}

template <class... Reason>
[[noreturn]] void refuse_capture(std::string_view call, const Reason&... reason) {
  fail<std::runtime_error>(call, ": this cannot be captured in a CUDA graph: ", reason...);
}

/// A replay looks each row up by its query's position, so nothing else may decide it.
void check_goes_by_position(std::string_view call, const Mask& mask) {
  const Traits& traits = mask.rule().traits();
  if (traits.keys || traits.queries || traits.is_live || traits.places || traits.reads_slots ||
      !traits.offsets.empty() || mask.rule().counts_from_last_key()) {
    refuse_capture(call, "the rows of ", mask.repr(), " depend on more than their positions");
  }
}

}  // namespace

bool Replay::reserve(std::string_view call, State& state, Memory& memory, int64_t tokens) {
  PageTable& table = state.table;
  const int64_t batch = table.size();
  const int64_t reach = table.longest() + tokens;
  check_length(call, "the new length", reach);
  PageTable::Edit edit(table, batch);
  for (int64_t b = 0; b < batch; ++b)
    edit.open(b, table[b].length, table[b].length + tokens, [](KeyPlace, int64_t, int64_t) {});
  if (memory.capture() && (!edit.copies().empty() || edit.prepare() > state.pool.pages()))
    refuse_capture(call, "the cache must make room first; call reserve(tokens) before the capture");
  stop();
  state.carry_out(memory, edit, batch);

  Graphs& graphs = by_batch_[batch];
  const bool still_serve =
      graphs.moves == state.pool.moves() && graphs.pages >= table.pages_for(reach);
  if (!still_serve) {
    const int64_t pages = table.pages_for(std::max({reach, state.reserved, int64_t{1}}));
    graphs = {memory.new_stepper(batch, pages, table.page_size()), pages, state.pool.moves()};
  }
  std::vector<int32_t> lengths(batch);
  std::vector<int32_t> pages;
  pages.reserve(batch * graphs.pages);

  edit.commit();
  for (int64_t b = 0; b < batch; ++b) {
    if (state.newest.counts[b] > 0) state.evict(b, table[b].length - state.newest.counts[b]);
    lengths[b] = static_cast<int32_t>(table[b].length);
    table.list_pages(b, graphs.pages, pages);
  }
  state.changed();
  if (!graphs.stepper) return true;
  graphs.stepper->set({.room = static_cast<int32_t>(tokens)}, lengths, pages);
  running_ = graphs.stepper.get();
  room_ = tokens;
  counted_ = 0;
  return still_serve;
}

void Replay::catch_up(std::string_view call, State& state) {
  if (running_ == nullptr) return;
  Stepper::Progress progress = running_->progress();
  if (const int64_t more = progress.tokens - counted_; more > 0) {
    state.forget_rows();
    state.newest.width = progress.newest;
    std::ranges::fill(state.newest.counts, progress.newest);
    for (int64_t b = 0; b < state.table.size(); ++b)
      state.table.set_length(b, state.table[b].length + more);
    counted_ = progress.tokens;
  }
  if (progress.stalled == 0) return;
  progress.stalled = 0;
  running_->set(progress);
  fail<std::runtime_error>(call, ": a replayed step found no room after ", progress.tokens,
                           " tokens, so it added nothing and gave NaN; call reserve(tokens)");
}

void Replay::stop() {
  if (running_ != nullptr) running_->set({});
  running_ = nullptr;
  captured_rows_ = 0;
}

void Replay::start_capture(std::string_view call, State& state, Memory& memory) {
  for (int64_t layer = 0; layer < state.pool.layers(); ++layer) {
    if (state.pool[layer] == nullptr || state.table.size() == 0)
      refuse_capture(call, "the cache has not begun; append to every layer before the capture");
  }
  if (running_ == nullptr)
    reserve(call, state, memory, std::max<int64_t>(state.reserved - state.table.longest(), 0));
}

void Replay::advance(State& state, Memory& memory, Step& step) {
  constexpr std::string_view kCall = "KVCache.append";
  if (!are_all_real(step.rows)) refuse_capture(kCall, "a replay cannot be given other lengths");
  start_capture(kCall, state, memory);
  if (step.rows.width > room_) {
    refuse_capture(kCall, "the cache has no room for replays; give it a capacity, or call ",
                   "reserve(tokens) before the capture");
  }
  step.on_device = running_->advance(memory, step.rows.width);
  step.is_captured = true;
  captured_rows_ = step.rows.width;
  state.changed();
}

Mask Replay::mask(State& state, Memory& memory, const Mask& rule, int64_t queries) {
  constexpr std::string_view kCall = "KVCache.attend";
  check_goes_by_position(kCall, rule);
  const Rows& newest = state.newest;
  const int64_t rows = captured_rows_ > 0 || !are_all_real(newest) ? captured_rows_ : newest.width;
  const bool is_at_padding = queries == newest.width && rows == 0 && rule.extents().by_query;
  if (is_at_padding || (state.mask && queries > rows))
    refuse_capture(kCall, "its queries must be the rows of an append without padding");
  start_capture(kCall, state, memory);
  const int64_t keys = running_->pages().shape[1] * state.table.page_size();
  const MaskShape shape = {state.table.size(), rule.extents().heads, keys + queries, keys};
  return running_->mask(memory, *Plan::of(kCall, rule.at(-queries), shape), queries);
}

void Replay::attend(Memory& memory, const ConstView& q, const Pair& pool, const Mask& mask,
                    const View& out, Options options, const std::optional<View>& lse) {
  if (options.bias || options.alibi)
    refuse_capture("KVCache.attend", "bias and alibi change with the lengths");
  options.layout = {.pages = running_->pages()};
  attention(q, pool[0], pool[1], mask, out, options, lse);
  running_->spoil_if_stalled(memory, out);
}

}  // namespace maskfuse::cache
