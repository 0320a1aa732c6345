#include <algorithm>

#include "core/checks.h"
#include "core/text.h"
#include "mask/arguments.h"
#include "mask/filled.h"
#include "maskfuse/kv_cache.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

constexpr int64_t kLeastGrowth = 16;

/// One number for each of `batch` samples, from 0 to `most(b)`.
template <class Most>
PerSample checked_lengths(std::string_view call, const PerSample& given, int64_t batch, Most most) {
  if (given.size() != 1 && std::ssize(given) != batch) {
    fail(call, ": lengths has ", given.size(), " entries; it must have 1, or one for each of the ",
         batch, " samples");
  }
  PerSample lengths = given.size() == 1 ? PerSample(batch, given[0]) : given;
  for (int64_t b = 0; b < batch; ++b) {
    if (lengths[b] < 0 || lengths[b] > most(b)) {
      fail(call, ": lengths[", b, "] is ", lengths[b], "; it must be from 0 to ", most(b));
    }
  }
  return lengths;
}

/// A single value where all agree, so that one planned row serves the whole batch.
template <class T>
std::vector<T> collapsed(std::vector<T> values) {
  if (std::ranges::adjacent_find(values, std::not_equal_to()) == values.end()) values.resize(1);
  return values;
}

}  // namespace

CacheIndex::CacheIndex(int64_t reserved) : capacity_(reserved) {
  check_length("KVCache", "capacity", reserved);
}

CacheIndex CacheIndex::appended(const ConstView& k, const ConstView& v,
                                const std::optional<PerSample>& lengths, Side side) const {
  check_tokens(k, v);
  const auto [batch, heads, width, key_size] = k.shape;
  CacheIndex next = unchanged();
  next.newest_ = {width, side,
                  checked_lengths("KVCache.append", lengths.value_or(PerSample{width}), batch,
                                  [&k](int64_t) { return k.shape[2]; })};
  next.form_ = {heads, key_size, v.shape[3], k.dtype, k.device};
  next.lengths_.resize(batch);
  next.added_.reserve(batch);
  for (int64_t b = 0; b < batch; ++b) {
    const int64_t count = next.newest_.counts[b];
    next.added_.push_back({b, next.newest_.first_real(b), next.lengths_[b], count});
    next.lengths_[b] += count;
  }

  const int64_t needed = next.longest();
  check_length("KVCache.append", "the new length", needed);
  if (needed > capacity_) {
    next.capacity_ = std::min(needed + std::max(needed / 2, kLeastGrowth), kMaxLength);
  }
  if (!form_ || needed > capacity_) {
    next.moved_.emplace();
    for (int64_t b = 0; b < std::ssize(lengths_); ++b)
      next.moved_->push_back({b, 0, 0, lengths_[b]});
  }
  return next;
}

CacheIndex CacheIndex::reordered(std::span<const int64_t> samples) const {
  check_started("KVCache.reorder");
  CacheIndex next = unchanged();
  next.lengths_.clear();
  next.newest_ = {newest_.width, newest_.side};
  next.moved_.emplace();
  for (const int64_t b : samples) {
    if (b < 0 || b >= std::ssize(lengths_)) {
      fail("KVCache.reorder: samples holds ", b, "; each must be an index below the batch size, ",
           lengths_.size());
    }
    next.lengths_.push_back(lengths_[b]);
    next.moved_->push_back({b, 0, 0, lengths_[b]});
    next.newest_.counts.push_back(newest_.counts[b]);
  }
  return next;
}

CacheIndex CacheIndex::truncated(const PerSample& lengths) const {
  CacheIndex next = unchanged();
  if (!form_ && lengths == PerSample{0}) return next;
  check_started("KVCache.truncate");
  next.lengths_ = checked_lengths("KVCache.truncate", lengths, std::ssize(lengths_),
                                  [this](int64_t b) { return lengths_[b]; });
  next.newest_.counts.resize(lengths_.size());
  return next;
}

Mask CacheIndex::mask(int64_t queries, const std::optional<Mask>& extra, bool is_causal) const {
  check_started("KVCache.attend");
  check_length("KVCache.attend", "the query length", queries);
  PerSample offsets = lengths_;
  for (int64_t b = 0; b < std::ssize(offsets); ++b) {
    offsets[b] -= queries == newest_.width ? newest_.first_real(b) + newest_.counts[b] : queries;
  }
  offsets = collapsed(std::move(offsets));
  PerSample lengths = collapsed(lengths_);
  Mask rule = !is_causal ? extra.value_or(Mask()) : extra ? causal() & *extra : causal();
  // The plain rule is one value for all layers, which then share a plan.
  if (!extra && lengths.size() == 1 && offsets.size() == 1 && offsets[0] == lengths[0] - queries)
    return rule;
  std::vector<Filling> fillings;
  for (int64_t b = 0; b < std::ssize(lengths_); ++b) {
    const int64_t first = lengths_[b] - newest_.counts[b];
    fillings.push_back({lengths_[b], newest_.width, first - newest_.first_real(b), first});
  }
  return filled(rule, collapsed(std::move(fillings)), std::move(offsets));
}

int64_t CacheIndex::longest() const { return lengths_.empty() ? 0 : std::ranges::max(lengths_); }

void CacheIndex::check_tokens(const ConstView& k, const ConstView& v) const {
  const Argument keys("KVCache.append", "k", k);
  const Argument values("KVCache.append", "v", v);
  keys.has_rank(4, 4, "4-D, [B, Hkv, N, D]").is_floating().has_head_size();
  values.has_rank(4, 4, "4-D, [B, Hkv, N, Dv]").has_head_size();
  check_length("KVCache.append", "the length of k", k.shape[2]);
  const Form form = form_.value_or(Form{k.shape[1], k.shape[3], v.shape[3], k.dtype, k.device});
  const int64_t batch = form_ ? std::ssize(lengths_) : k.shape[0];
  keys.has_shape({batch, form.heads, k.shape[2], form.key_size}, "the cache's [B, Hkv, N, D]");
  values.has_shape({batch, form.heads, k.shape[2], form.value_size}, "[B, Hkv, N, Dv]");
  keys.has_dtype(form.dtype).is_on(form.device);
  values.has_dtype(form.dtype).is_on(form.device);
}

void CacheIndex::check_started(const char* call) const {
  if (!form_) fail(call, ": nothing has been appended yet; call append first");
}

CacheIndex CacheIndex::unchanged() const {
  CacheIndex next;
  next.form_ = form_;
  next.capacity_ = capacity_;
  next.lengths_ = lengths_;
  return next;
}

}  // namespace maskfuse
