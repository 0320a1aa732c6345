#include "maskfuse/kv_cache.h"

#include <new>

#include "core/checks.h"

namespace maskfuse {
namespace {

constexpr std::align_val_t kCacheLine{64};

}  // namespace

void KVCache::append(const ConstView& k, const ConstView& v,
                     const std::optional<PerSample>& lengths, Side side) {
  const std::scoped_lock lock(mutex_);
  CacheIndex next = index_.appended(k, v, lengths, side);
  Argument("KVCache.append", "k", k).is_on(Device());
  // k and v may be views of this cache, so its old arrays must outlive the copy.
  Array keys = next.moved() ? keys_.moved_for(next, k) : Array();
  Array values = next.moved() ? values_.moved_for(next, v) : Array();
  if (next.moved()) {
    std::swap(keys, keys_);
    std::swap(values, values_);
  }
  copy_tokens(k, v, keys_.view, values_.view, next.added());
  index_ = std::move(next);
}

void KVCache::attend(const ConstView& q, const View& out, const std::optional<Mask>& extra,
                     const Options& options, const std::optional<View>& lse) const {
  const std::scoped_lock lock(mutex_);
  attention(q, keys(), values(), mask(q.shape[2], extra), out, options, lse);
}

Mask KVCache::mask(int64_t queries, const std::optional<Mask>& extra, bool is_causal) const {
  const std::scoped_lock lock(mutex_);
  return index_.mask(queries, extra, is_causal);
}

void KVCache::reorder(std::span<const int64_t> samples) {
  const std::scoped_lock lock(mutex_);
  CacheIndex next = index_.reordered(samples);
  Array keys = keys_.moved_for(next, keys_.view);
  values_ = values_.moved_for(next, values_.view);
  keys_ = std::move(keys);
  index_ = std::move(next);
}

void KVCache::truncate(const PerSample& lengths) {
  const std::scoped_lock lock(mutex_);
  index_ = index_.truncated(lengths);
}

PerSample KVCache::lengths() const {
  const std::scoped_lock lock(mutex_);
  return index_.lengths();
}

int64_t KVCache::capacity() const {
  const std::scoped_lock lock(mutex_);
  return index_.capacity();
}

ConstView KVCache::keys() const {
  const std::scoped_lock lock(mutex_);
  return keys_.first(index_.longest());
}

ConstView KVCache::values() const {
  const std::scoped_lock lock(mutex_);
  return values_.first(index_.longest());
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
