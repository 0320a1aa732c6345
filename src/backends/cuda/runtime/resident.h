// Copies of what the host derives from a plan or from places, made once and kept with it.
#pragma once

#include <cstring>
#include <functional>
#include <span>
#include <vector>

#include "backends/cuda/runtime/session.h"
#include "core/memo.h"
#include "core/portable.h"

namespace maskfuse::cuda {

/// Gathers host arrays, so that they go to the device in one copy.
class Parcel {
 public:
  /// Queues what completes the contents, once the pointers are set.
  std::function<void()> on_arrival;

  /// `pointer` will be set to where `values` arrive.
  template <class T, class Values>
  void add(T*& pointer, const Values& values) {
    const auto bytes = std::as_bytes(std::span(values));
    bytes_.resize(add_room(pointer, bytes.size() / sizeof(T)));
    bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  }

  /// The same for values that a kernel will write. Those after the last `add` are not copied.
  template <class T>
  size_t add_room(T*& pointer, size_t count) {
    constexpr size_t kAlignment = 128;
    const size_t offset = round_up(size_, kAlignment);
    size_ = offset + count * sizeof(T);
    labels_.emplace_back(
        [&pointer, offset](std::byte* base) { pointer = reinterpret_cast<T*>(base + offset); });
    return offset;
  }

  std::shared_ptr<void> send(Session& session) const {
    auto memory = session.upload(bytes_, size_);
    for (const auto& label : labels_) label(static_cast<std::byte*>(memory.get()));
    if (on_arrival) on_arrival();
    return memory;
  }

 private:
  std::vector<std::byte> bytes_;
  size_t size_ = 0;
  std::vector<std::function<void(std::byte*)>> labels_;
};

/// The `Pointers` that `pack(pointers, parcel)` fills in, unless `memo` has them for this queue
/// and `variant`.
template <class Pointers, class Pack>
Pointers resident(Session& session, const Memo& memo, const std::array<int64_t, 3>& variant,
                  const Pack& pack) {
  struct Copy {
    Pointers pointers{};
    std::shared_ptr<void> memory;
  };
  Queue queue = session.queue();
  if (queue.capturing) queue.id = 0;
  const auto copy = memo.get<Copy>({queue.key(), variant[0], variant[1], variant[2]}, [&] {
    Copy made;
    Parcel parcel;
    pack(made.pointers, parcel);
    made.memory = parcel.send(session);
    return made;
  });
  session.keep(copy->memory);
  return copy->pointers;
}

}  // namespace maskfuse::cuda
