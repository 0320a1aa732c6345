#include <numeric>

#include "cache/state.h"
#include "core/checks.h"
#include "mask/arguments.h"
#include "maskfuse/runtime.h"

namespace maskfuse {
namespace cache {
namespace {

constexpr std::string_view kAppend = "KVCache.append";

TokenForm checked_form(const State& state, const ConstView& k, const ConstView& v, int64_t batch,
                       const Pool::Layer* layer) {
  const Argument keys(kAppend, "k", k);
  const Argument values(kAppend, "v", v);
  keys.has_rank(4, 4, "4-D, [B, Hkv, N, D]").is_floating().has_head_size();
  values.has_rank(4, 4, "4-D, [B, Hkv, N, Dv]").has_head_size();
  check_length(kAppend, "the length of k", k.shape[2]);
  check_length(kAppend, "the batch size", batch);
  const TokenForm given = {k.shape[1], k.shape[3], v.shape[3], k.dtype, k.device};
  const TokenForm& form = layer != nullptr ? layer->form : given;
  keys.has_shape({batch, form.heads, k.shape[2], form.key_size}, "the cache's [B, Hkv, N, D]");
  values.has_shape({batch, form.heads, k.shape[2], form.value_size}, "[B, Hkv, N, Dv]");
  const Pool::Layer* model = state.pool.any();
  const TokenForm& common = model != nullptr ? model->form : given;
  keys.has_dtype(common.dtype).is_on(common.device);
  values.has_dtype(common.dtype).is_on(common.device);
  return form;
}

Rows checked_rows(const State& state, const ConstView& k, const PerSample& lengths, Rows rows) {
  const int64_t own = rows.is_packed ? std::ssize(lengths) : k.shape[0];
  rows.counts =
      for_each_sample(kAppend, lengths, state.table.size() > 0 ? state.table.size() : own);
  for (int64_t b = 0; b < std::ssize(rows.counts); ++b)
    check_up_to(kAppend, b, rows.counts[b], rows.width);
  if (const int64_t sum = std::reduce(rows.counts.begin(), rows.counts.end());
      rows.is_packed && sum != rows.width) {
    fail(kAppend, ": lengths add up to ", sum, " and k has ", rows.width, " rows; they must agree");
  }
  return rows;
}

void check_continues(const Step& step, const Rows& rows, int64_t layer, bool is_captured) {
  if (step.has_come[layer]) {
    fail(kAppend, ": layer ", layer, " has appended in this step already; append once to every ",
         "layer, or truncate to the lengths before the step");
  }
  if (rows != step.rows || is_captured != step.is_captured) {
    fail(kAppend, ": layer ", layer, " has ", rows.width, " rows with lengths ",
         list_text(rows.counts), ", and those before it ", step.rows.width, " with ",
         list_text(step.rows.counts), "; all layers of a step must append alike");
  }
}

/// Finds the slots of a new step's rows.
void place_rows(const PageTable& table, PageTable::Edit& edit, Step& step) {
  const Rows& rows = step.rows;
  step.writes.reserve(rows.counts.size());
  for (int64_t b = 0, packed = 0; b < std::ssize(rows.counts); packed += rows.counts[b++]) {
    const int64_t length = b < table.size() ? table[b].length : 0;
    check_length(kAppend, "the new length", length + rows.counts[b]);
    const KeyPlace first = rows.is_packed ? KeyPlace{0, packed} : KeyPlace{b, rows.first_real(b)};
    edit.open(b, length, length + rows.counts[b], [&](KeyPlace to, int64_t slot, int64_t count) {
      step.writes.push_back({{first.slab, first.row + slot - length}, to, count});
    });
  }
}

class Append {
 public:
  Append(State& state, const ConstView& k, const ConstView& v, const CacheOptions& options)
      : state_(state), k_(k), v_(v), options_(options) {}

  void run(const PerSample& lengths, const Rows& kind) {
    const Turn turn(state_.turns);
    turn.check_outermost(kAppend);
    const Pool::Layer* layer = state_.layer(kAppend, options_.layer);
    const int64_t batch = state_.table.size() > 0 ? state_.table.size() : k_.shape[0];
    const TokenForm form = checked_form(state_, k_, v_, kind.is_packed ? 1 : batch, layer);
    Rows rows = checked_rows(state_, k_, lengths, kind);
    if (layer == nullptr) newcomer_ = {form};
    memory_ = open_memory(form.device, options_.cuda,
                          options_.threads > 0 ? options_.threads : get_num_threads());

    const bool is_captured = memory_->capture().has_value();
    if (state_.step) {
      check_continues(*state_.step, rows, options_.layer, is_captured);
      state_.pool.fit(*memory_, 0, newcomer());
      write(*state_.step);
    } else {
      Step step = {std::move(rows), std::vector<bool>(state_.pool.layers())};
      is_captured ? capture(step) : begin(step);
      state_.step = std::move(step);
    }

    if (newcomer_) state_.pool.begin(options_.layer, std::move(*newcomer_));
    std::vector<bool>& has_come = state_.step->has_come;
    has_come[options_.layer] = true;
    if (std::ranges::find(has_come, false) == has_come.end()) state_.step.reset();
    state_.copies.erase(options_.layer);  // Only now, as k and v may lie in it.
  }

 private:
  Pool::Layer* newcomer() { return newcomer_ ? &*newcomer_ : nullptr; }

  void begin(Step& step) {
    state_.replay.catch_up(kAppend, state_);
    PageTable& table = state_.table;
    const int64_t batch = std::ssize(step.rows.counts);
    Rows newest = step.rows;
    PageTable::Edit edit(table, batch);
    place_rows(table, edit, step);
    state_.replay.stop();
    state_.carry_out(*memory_, edit, batch, newcomer());
    write(step);

    edit.commit();
    for (int64_t b = 0; b < batch; ++b) {
      if (newest.counts[b] > 0) state_.evict(b, table[b].length);
      table.set_length(b, table[b].length + newest.counts[b]);
    }
    state_.newest = std::move(newest);
    state_.changed();
  }

  void capture(Step& step) {
    state_.replay.advance(state_, *memory_, step);
    write(step);
  }

  void write(const Step& step) {
    const auto [keys, values] =
        state_.pool.arrays(newcomer_ ? *newcomer_ : *state_.pool[options_.layer]);
    memory_->copy({{{k_, keys}, {v_, values}}},
                  step.is_captured ? step.on_device : memory_->upload(step.writes));
  }

  State& state_;
  const ConstView& k_;
  const ConstView& v_;
  const CacheOptions& options_;
  std::optional<Pool::Layer> newcomer_;
  std::unique_ptr<Memory> memory_;
};

}  // namespace
}  // namespace cache

void KVCache::append(const ConstView& k, const ConstView& v,
                     const std::optional<PerSample>& lengths, Side side,
                     const CacheOptions& options) {
  cache::Append(*state_, k, v, options)
      .run(lengths ? *lengths : PerSample{k.shape[2]}, {k.shape[2], side});
}

void KVCache::append_packed(const ConstView& k, const ConstView& v, const PerSample& lengths,
                            const CacheOptions& options) {
  cache::Append(*state_, k, v, options).run(lengths, {.width = k.shape[2], .is_packed = true});
}

}  // namespace maskfuse
