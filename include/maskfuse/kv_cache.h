// The keys and values of one attention layer, kept from step to step of decoding.
//
// Token t of a sample lies in slot t, whatever the other samples' lengths, so a sample is attended
// just as it would be alone.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "maskfuse/attention.h"

namespace maskfuse {

/// What one sample of a target array receives: `count` tokens of `sample` in the source array,
/// which start at `from` there and at `to` in the target.
struct TokenRun {
  int64_t sample = 0;
  int64_t from = 0;
  int64_t to = 0;
  int64_t count = 0;
};

/// Copies between host arrays [B, H, L, D], with one run for each target sample. They may overlap:
/// the target receives what the source held before the call.
void copy_tokens(const ConstView& source, const View& target, std::span<const TokenRun> runs);

/// The same for k and v together, each of which may overlap either target.
void copy_tokens(const ConstView& k, const ConstView& v, const View& keys, const View& values,
                 std::span<const TokenRun> runs);

/// All of a cache but its memory, for callers that keep keys and values in arrays of their own,
/// such as on a GPU. A change gives a new index, which says what to copy.
class CacheIndex {
 public:
  /// The first arrays will have room for at least `reserved` tokens a sample.
  explicit CacheIndex(int64_t reserved = 0);

  /// The arguments are those of `KVCache`'s calls.
  CacheIndex appended(const ConstView& k, const ConstView& v,
                      const std::optional<PerSample>& lengths, Side side) const;
  CacheIndex reordered(std::span<const int64_t> samples) const;
  CacheIndex truncated(const PerSample& lengths) const;

  /// What `queries` queries may see of the first `longest()` slots.
  Mask mask(int64_t queries, const std::optional<Mask>& extra, bool is_causal) const;

  /// Set if the change needs new arrays of `capacity()` slots: what they take from the old ones.
  const std::optional<std::vector<TokenRun>>& moved() const { return moved_; }

  /// What the arrays then take from the appended k and v.
  const std::vector<TokenRun>& added() const { return added_; }

  /// The rows of the last append, which queries and drafts stand at until the next truncation.
  struct Rows {
    int64_t width = 0;  ///< Padding included.
    Side side = Side::kRight;
    PerSample counts;  ///< The real rows of each sample, which are its last tokens.

    int64_t first_real(int64_t b) const { return side == Side::kLeft ? width - counts[b] : 0; }
  };

  const Rows& newest() const { return newest_; }
  const PerSample& lengths() const { return lengths_; }
  int64_t longest() const;
  int64_t capacity() const { return capacity_; }

 private:
  /// What the first append fixes.
  struct Form {
    int64_t heads;
    int64_t key_size;
    int64_t value_size;
    DType dtype;
    Device device;
  };

  void check_tokens(const ConstView& k, const ConstView& v) const;
  void check_started(const char* call) const;
  CacheIndex unchanged() const;

  std::optional<Form> form_;
  int64_t capacity_;
  PerSample lengths_;
  Rows newest_;
  std::optional<std::vector<TokenRun>> moved_;
  std::vector<TokenRun> added_;
};

/// A cache in host memory. A call that throws leaves it as it was. Threads may share it: their
/// calls take turns.
class KVCache {
 public:
  /// Reserves room for `capacity` tokens a sample. Past that it grows, in amortised constant time.
  explicit KVCache(int64_t capacity = 0) : index_(capacity) {}

  /// Adds k [B, Hkv, N, D] and v [B, Hkv, N, Dv]. With `lengths`, only that many of a sample's N
  /// tokens are real, and the rest are padding on `side`, which is left out.
  void append(const ConstView& k, const ConstView& v,
              const std::optional<PerSample>& lengths = std::nullopt, Side side = Side::kRight);

  /// Causal attention over the cache, within `extra` if given. Queries as many as the rows of the
  /// last append stand at those rows. Any other number are the last tokens of each sample.
  void attend(const ConstView& q, const View& out, const std::optional<Mask>& extra = std::nullopt,
              const Options& options = {}, const std::optional<View>& lse = std::nullopt) const;

  /// The mask that `attend` uses, for calling `attention` on `keys()` and `values()` yourself.
  Mask mask(int64_t queries, const std::optional<Mask>& extra = std::nullopt,
            bool is_causal = true) const;

  /// Sample b becomes what `samples[b]` was. Samples may be repeated or left out.
  void reorder(std::span<const int64_t> samples);

  /// Keeps the first `lengths[b]` tokens of each sample.
  void truncate(const PerSample& lengths);

  PerSample lengths() const;
  int64_t capacity() const;

  /// [B, Hkv, longest length, D], valid until the next change. Slots past a length hold anything.
  ConstView keys() const;
  ConstView values() const;

 private:
  struct Array {
    /// A new array for `index`, with tokens like those of `model` and what it moves from this one.
    Array moved_for(const CacheIndex& index, const ConstView& model) const;
    ConstView first(int64_t slots) const;

    std::unique_ptr<void, void (*)(void*)> memory = {nullptr, nullptr};
    View view;
  };

  /// It stays where it is when the cache moves.
  struct Mutex : std::recursive_mutex {
    Mutex() = default;
    Mutex(Mutex&& /*other*/) noexcept {}
    Mutex& operator=(Mutex&& /*other*/) noexcept { return *this; }
  };

  mutable Mutex mutex_;
  CacheIndex index_;
  Array keys_;
  Array values_;
};

}  // namespace maskfuse
