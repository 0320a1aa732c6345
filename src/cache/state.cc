#include "cache/state.h"

#include "mask/arguments.h"
#include "mask/rule.h"

namespace maskfuse::cache {
namespace {

constexpr int64_t kMaxLayers = 4096;
constexpr int64_t kMaxPageSize = 4096;

int64_t checked_layers(int64_t layers) {
  if (layers < 1 || layers > kMaxLayers)
    fail("KVCache: layers is ", layers, "; it must be from 1 to ", kMaxLayers);
  return layers;
}

[[noreturn]] void refuse_missing(std::string_view call, int64_t layer) {
  fail(call, ": layer ", layer, " has not appended in this step; append to every layer, or ",
       "truncate to the lengths before the step");
}

}  // namespace

State::State(int64_t reserved, std::optional<Mask> mask, int64_t layers, int64_t page_size)
    : reserved(reserved),
      mask(std::move(mask)),
      table(page_size),
      pool(checked_layers(layers), page_size) {
  check_length("KVCache", "capacity", reserved);
  if (page_size < 1 || page_size > kMaxPageSize || page_size % kKeyGroup != 0) {
    fail("KVCache: page_size is ", page_size, "; it must be a multiple of ", kKeyGroup, ", up to ",
         kMaxPageSize);
  }
}

const Pool::Layer* State::layer(std::string_view call, int64_t index) const {
  if (index < 0 || index >= pool.layers()) {
    fail(call, ": layer is ", index, "; it must be from 0 to ", pool.layers() - 1,
         ", as the cache was made with layers=", pool.layers());
  }
  return pool[index];
}

const Pool::Layer& State::filled_layer(std::string_view call, int64_t index) const {
  const Pool::Layer* found = layer(call, index);
  if (step && !step->has_come[index]) refuse_missing(call, index);
  if (found == nullptr) fail(call, ": nothing has been appended yet; call append first");
  return *found;
}

void State::check_between_steps(std::string_view call) const {
  if (step) refuse_missing(call, std::ranges::find(step->has_come, false) - step->has_come.begin());
}

void State::carry_out(Memory& memory, PageTable::Edit& edit, int64_t batch, Pool::Layer* newcomer) {
  const int64_t first_pages = pool.pages() == 0 ? batch * table.pages_for(reserved) : 0;
  pool.fit(memory, std::max({edit.prepare(), first_pages, int64_t{1}}), newcomer);
  pool.copy(memory, edit.copies());
}

void State::evict(int64_t sample, int64_t slot) noexcept {
  if (mask) table.free(sample, mask->rule().left_behind(slot).within(0, slot));
}

void State::changed() noexcept {
  attendings.clear();
  for (auto& [layer, copy] : copies) copy.is_stale = true;
}

void State::forget_rows() noexcept {
  newest = {.counts = std::move(newest.counts)};
  std::ranges::fill(newest.counts, 0);
  step.reset();
  changed();
}

PerSample for_each_sample(std::string_view call, const PerSample& lengths, int64_t batch) {
  if (lengths.size() != 1 && std::ssize(lengths) != batch) {
    fail(call, ": lengths has ", lengths.size(),
         " entries; it must have 1, or one for each of the ", batch, " samples");
  }
  return lengths.size() == 1 ? PerSample(batch, lengths[0]) : lengths;
}

void check_up_to(std::string_view call, int64_t sample, int64_t length, int64_t most) {
  if (length < 0 || length > most)
    fail(call, ": lengths[", sample, "] is ", length, "; it must be from 0 to ", most);
}

}  // namespace maskfuse::cache
