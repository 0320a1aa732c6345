#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <typeindex>
#include <vector>

namespace maskfuse {

/// Remembers the few values most recently derived from an immutable object. They may be of any
/// type, so a layer can hang its results on an object of the layer below. Thread-safe.
class Memo {
 public:
  using Key = std::array<int64_t, 4>;

  /// The T stored under `key`, or else the one that `make()` returns.
  template <class T, class Make>
  std::shared_ptr<const T> get(const Key& key, const Make& make) const {
    if (auto found = find(typeid(T), key)) return std::static_pointer_cast<const T>(found);
    // Made outside the lock, since `make` may be slow or call back into Python.
    auto made = std::make_shared<const T>(make());
    insert({typeid(T), key, made});
    return made;
  }

 private:
  static constexpr size_t kCapacity = 8;

  struct Entry {
    std::type_index type;
    Key key;
    std::shared_ptr<const void> value;
  };

  std::shared_ptr<const void> find(std::type_index type, const Key& key) const {
    const std::scoped_lock lock(mutex_);
    const auto entry = std::ranges::find_if(
        entries_, [&](const Entry& other) { return other.key == key && other.type == type; });
    if (entry == entries_.end()) return nullptr;
    std::rotate(entries_.begin(), entry, entry + 1);
    return entries_.front().value;
  }

  void insert(Entry entry) const {
    std::shared_ptr<const void> evicted;  // Outlives the lock, as its destructor may block.
    const std::scoped_lock lock(mutex_);
    if (entries_.size() == kCapacity) {
      evicted = std::move(entries_.back().value);
      entries_.pop_back();
    }
    entries_.insert(entries_.begin(), std::move(entry));
  }

  mutable std::mutex mutex_;
  mutable std::vector<Entry> entries_;  // Most recent first.
};

}  // namespace maskfuse
