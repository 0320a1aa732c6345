// The memory of the pages. A page has the same number in every layer.
#pragma once

#include <optional>
#include <vector>

#include "backends/memory.h"
#include "maskfuse/kv_cache.h"

namespace maskfuse::cache {

/// Keys and values.
using Pair = std::array<View, 2>;

/// Arrays [slabs, H, rows, ·] from `data` on. Each slab holds its keys and then its values.
Pair lay_out(const TokenForm& form, std::byte* data, int64_t slabs, int64_t rows);

/// Their size. Throws std::bad_alloc if it is absurd.
int64_t bytes_of(const TokenForm& form, int64_t slabs, int64_t rows);

class Pool {
 public:
  struct Layer {
    TokenForm form;
    Allocation memory;
  };

  Pool(int64_t layers, int64_t page_size) : layers_(layers), page_size_(page_size) {}

  int64_t pages() const { return pages_; }
  int64_t layers() const { return std::ssize(layers_); }
  int64_t page_bytes() const;

  /// Counts the times that pages may have moved.
  int64_t moves() const { return moves_; }

  /// Null before the layer's first append.
  const Layer* operator[](int64_t layer) const {
    return layers_[layer] ? &*layers_[layer] : nullptr;
  }

  /// A layer that has begun, if any has.
  const Layer* any() const;

  Pair arrays(const Layer& layer) const {
    return lay_out(layer.form, layer.memory.data, pages_, page_size_);
  }

  /// Makes room for at least `pages`, also in a layer that is about to begin.
  void fit(Memory& memory, int64_t pages, Layer* newcomer = nullptr);
  void begin(int64_t index, Layer layer) noexcept { layers_[index] = std::move(layer); }

  /// Copies from page to page, in every layer.
  void copy(Memory& memory, const Mirrored<TokenRun>& runs) const;

 private:
  std::vector<std::optional<Layer>> layers_;
  int64_t page_size_;
  int64_t pages_ = 0;
  int64_t moves_ = 0;
};

}  // namespace maskfuse::cache
