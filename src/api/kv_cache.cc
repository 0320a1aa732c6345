#include "maskfuse/kv_cache.h"

#include <cstring>
#include <new>

#include "core/checks.h"
#include "core/text.h"

namespace maskfuse {
namespace {

constexpr std::align_val_t kCacheLine{64};

void check_run(const TokenRun& run, const ConstView& source, const View& target) {
  if (run.sample < 0 || run.sample >= source.shape[0] || run.count < 0 || run.from < 0 ||
      run.to < 0 || run.from > source.shape[2] - run.count ||
      run.to > target.shape[2] - run.count) {
    fail("copy_tokens: a run takes ", run.count, " tokens of sample ", run.sample, " from ",
         run.from, " to ", run.to, "; it must lie within source ", shape_text(source),
         " and target ", shape_text(target));
  }
}

void copy_token(const ConstView& source, const void* from, const View& target, void* to) {
  const int64_t size = size_of(source.dtype);
  if (source.strides[3] == 1 && target.strides[3] == 1) {
    std::memmove(to, from, source.shape[3] * size);
    return;
  }
  for (int64_t c = 0; c < source.shape[3]; ++c) {
    std::memmove(static_cast<char*>(to) + c * target.strides[3] * size,
                 static_cast<const char*>(from) + c * source.strides[3] * size, size);
  }
}

}  // namespace

void copy_tokens(const ConstView& source, const View& target, std::span<const TokenRun> runs) {
  Argument("copy_tokens", "source", source).has_rank(4, 4, "[B, H, L, D]").is_on(Device());
  Argument("copy_tokens", "target", target)
      .has_shape({std::ssize(runs), source.shape[1], target.shape[2], source.shape[3]},
                 "[runs, H, L, D]")
      .has_dtype(source.dtype)
      .is_on(Device())
      .is_writable();
  for (const TokenRun& run : runs) check_run(run, source, target);
  if (target.empty()) return;
  for (int64_t b = 0; b < target.shape[0]; ++b) {
    const TokenRun& run = runs[b];
    for (int64_t h = 0; h < target.shape[1]; ++h) {
      for (int64_t t = 0; t < run.count; ++t) {
        copy_token(source, source.at(run.sample, h, run.from + t), target,
                   target.at(b, h, run.to + t));
      }
    }
  }
}

void KVCache::append(const ConstView& k, const ConstView& v,
                     const std::optional<PerSample>& lengths, Side side) {
  CacheIndex next = index_.appended(k, v, lengths, side);
  Argument("KVCache.append", "k", k).is_on(Device());
  // k and v may be views of this cache, so its old arrays must outlive the copy.
  Array keys = next.moved() ? keys_.moved_for(next, k) : Array();
  Array values = next.moved() ? values_.moved_for(next, v) : Array();
  if (next.moved()) {
    std::swap(keys, keys_);
    std::swap(values, values_);
  }
  copy_tokens(k, keys_.view, next.added());
  copy_tokens(v, values_.view, next.added());
  index_ = std::move(next);
}

void KVCache::attend(const ConstView& q, const View& out, const std::optional<Mask>& extra,
                     const Options& options, const std::optional<View>& lse) const {
  attention(q, keys(), values(), mask(q.shape[2], extra), out, options, lse);
}

void KVCache::reorder(std::span<const int64_t> samples) {
  CacheIndex next = index_.reordered(samples);
  Array keys = keys_.moved_for(next, keys_.view);
  values_ = values_.moved_for(next, values_.view);
  keys_ = std::move(keys);
  index_ = std::move(next);
}

KVCache::Array KVCache::Array::moved_for(const CacheIndex& index, const ConstView& model) const {
  Array array;
  array.view = {
      .dtype = model.dtype,
      .rank = 4,
      .shape = {std::ssize(index.lengths()), model.shape[1], index.capacity(), model.shape[3]}};
  int64_t bytes = size_of(model.dtype);
  for (int axis = kMaxRank - 1; axis >= 0; --axis) {
    array.view.strides[axis] = bytes / size_of(model.dtype);
    if (__builtin_mul_overflow(bytes, array.view.shape[axis], &bytes)) throw std::bad_alloc();
  }
  array.memory = {operator new(bytes, kCacheLine), [](void* p) { operator delete(p, kCacheLine); }};
  array.view.data = array.memory.get();
  if (const auto& runs = index.moved(); runs && !runs->empty())
    copy_tokens(view, array.view, *runs);
  return array;
}

ConstView KVCache::Array::first(int64_t slots) const {
  ConstView used = view;
  if (used.rank > 0) used.shape[2] = slots;
  return used;
}

}  // namespace maskfuse
