// Keys and values, kept in pages from step to step of decoding, on the host or a GPU.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "maskfuse/attention.h"

namespace maskfuse {

namespace cache {
struct State;
}

/// Which layer a call is for, and what it runs on.
struct CacheOptions {
  int64_t layer = 0;
  int threads = 0;     ///< 0 means `get_num_threads()`.
  cuda::Context cuda;  ///< Its allocator also gives the pages.
};

/// What the first append to a layer fixes. All layers have one dtype and device.
struct TokenForm {
  int64_t heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  DType dtype = DType::kFloat32;
  Device device;
};

/// Each sample has its own length, and is attended just as it would be alone. A call that throws
/// leaves the cache as it was. Threads may share it: their calls take turns.
class KVCache {
 public:
  static constexpr int64_t kDefaultPageSize = 64;

  /// Reserves room for `capacity` tokens a sample; past that it grows. `mask` applies to every
  /// `attend`, and pages that no later query can see under it are freed. The `layers` share one
  /// page table and one plan. A page holds `page_size` tokens, a multiple of 16.
  explicit KVCache(int64_t capacity = 0, std::optional<Mask> mask = std::nullopt,
                   int64_t layers = 1, int64_t page_size = kDefaultPageSize);
  KVCache(KVCache&& other) noexcept;
  KVCache& operator=(KVCache&& other) noexcept;
  ~KVCache();

  /// Adds k [B, Hkv, N, D] and v [B, Hkv, N, Dv]. With `lengths`, only that many of a sample's N
  /// tokens are real, and the rest are padding on `side`, which is left out. A cache with no
  /// samples takes B of them. In a step, each layer appends once, with the same lengths.
  void append(const ConstView& k, const ConstView& v,
              const std::optional<PerSample>& lengths = std::nullopt, Side side = Side::kRight,
              const CacheOptions& options = {});

  /// The same for k and v of shape [1, Hkv, sum of lengths, ·], one sample after another.
  void append_packed(const ConstView& k, const ConstView& v, const PerSample& lengths,
                     const CacheOptions& options = {});

  /// Attention over a layer, within `extra` if given. Queries shaped like the rows of the last
  /// append, padded or packed, stand at those rows. Any others are the last tokens of each sample.
  void attend(const ConstView& q, const View& out, const std::optional<Mask>& extra = std::nullopt,
              const Options& options = {}, const std::optional<View>& lse = std::nullopt,
              int64_t layer = 0, bool is_causal = true) const;

  /// The mask that `attend` uses, for calling `attention` on `keys()` and `values()` yourself.
  Mask mask(int64_t queries, const std::optional<Mask>& extra = std::nullopt,
            bool is_causal = true) const;

  /// More samples, empty, at the end.
  void add(int64_t count = 1);

  /// Sample b becomes what `samples[b]` was. Samples may be left out, or repeated to share pages.
  void reorder(std::span<const int64_t> samples);

  /// Keeps the first `lengths[b]` tokens of each sample.
  void truncate(const PerSample& lengths);

  /// Of the last append, each sample keeps only its listed rows, in ascending order. One list
  /// serves all.
  void accept(const std::vector<std::vector<int64_t>>& rows, const cuda::Context& context = {});

  /// Gives each sample pages of its own for `tokens` more tokens, which replays of a captured step
  /// may fill until the next change on the host. False if graphs must be captured anew.
  bool reserve(int64_t tokens, const cuda::Context& context = {});

  PerSample lengths() const;
  int64_t capacity() const;  ///< The tokens a sample that fit before the cache grows.
  int64_t nbytes() const;    ///< Of the pages in use, in all layers.
  int64_t layers() const;
  std::optional<TokenForm> form(int64_t layer = 0) const;

  /// Copies a layer's tokens to their slots in arrays [B, Hkv, longest length, ·].
  void read(const std::optional<View>& keys, const std::optional<View>& values,
            const CacheOptions& options = {}) const;

  /// Such a copy of a cache on the host, valid until the next append. Unused slots hold zeros.
  ConstView keys(int64_t layer = 0) const;
  ConstView values(int64_t layer = 0) const;

  /// Bytes for `deserialise`, in this or any later version. They leave out the mask.
  std::string serialise(const cuda::Context& context = {}) const;
  static KVCache deserialise(std::string_view bytes, std::optional<Mask> mask = std::nullopt,
                             Device device = {}, const cuda::Context& context = {});

 private:
  std::unique_ptr<cache::State> state_;
};

}  // namespace maskfuse
