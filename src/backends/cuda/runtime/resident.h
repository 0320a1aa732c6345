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
  /// `pointer` will be set to where `values` arrive.
  template <class T, class Values>
  void add(T*& pointer, const Values& values) {
    constexpr size_t kAlignment = 128;
    const auto bytes = std::as_bytes(std::span(values));
    const size_t offset = round_up(bytes_.size(), kAlignment);
    bytes_.resize(offset);
    bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
    labels_.emplace_back(
        [&pointer, offset](std::byte* base) { pointer = reinterpret_cast<T*>(base + offset); });
  }

  std::shared_ptr<void> send(Session& session) const {
    auto memory = session.upload(bytes_);
    for (const auto& label : labels_) label(static_cast<std::byte*>(memory.get()));
    return memory;
  }

 private:
  std::vector<std::byte> bytes_;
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
  const Queue& queue = session.queue();
  constexpr int64_t kMaxDevices = 1024;
  const auto stream = queue.capturing ? -1 : static_cast<int64_t>(queue.id);
  const auto copy = memo.get<Copy>(
      {stream * kMaxDevices + queue.device, variant[0], variant[1], variant[2]}, [&] {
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
