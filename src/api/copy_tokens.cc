// Copying runs of tokens between host arrays.
#include <algorithm>
#include <cstring>

#include "core/checks.h"
#include "core/text.h"
#include "maskfuse/kv_cache.h"

namespace maskfuse {
namespace {

void check_copy(const ConstView& source, const View& target, std::span<const TokenRun> runs) {
  Argument("copy_tokens", "source", source).has_rank(4, 4, "[B, H, L, D]").is_on(Device());
  Argument("copy_tokens", "target", target)
      .has_shape({std::ssize(runs), source.shape[1], target.shape[2], source.shape[3]},
                 "[runs, H, L, D]")
      .has_dtype(source.dtype)
      .is_on(Device())
      .is_writable();
  for (const TokenRun& run : runs) {
    if (run.sample < 0 || run.sample >= source.shape[0] || run.count < 0 || run.from < 0 ||
        run.to < 0 || run.from > source.shape[2] - run.count ||
        run.to > target.shape[2] - run.count) {
      fail("copy_tokens: a run takes ", run.count, " tokens of sample ", run.sample, " from ",
           run.from, " to ", run.to, "; it must lie within source ", shape_text(source),
           " and target ", shape_text(target));
    }
  }
}

/// The addresses of an array's lowest and highest elements.
std::pair<uintptr_t, uintptr_t> bounds(const ConstView& array) {
  auto lowest = reinterpret_cast<uintptr_t>(array.data);
  uintptr_t highest = lowest;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    const int64_t reach = (array.shape[axis] - 1) * array.strides[axis] * size_of(array.dtype);
    (reach < 0 ? lowest : highest) += reach;
  }
  return {lowest, highest};
}

bool may_overlap(const ConstView& one, const ConstView& other) {
  if (one.empty() || other.empty()) return false;
  const auto [low, high] = bounds(one);
  const auto [other_low, other_high] = bounds(other);
  return low <= other_high && other_low <= high;
}

void copy_token(const ConstView& source, const void* from, const View& target, void* to) {
  const int64_t size = size_of(source.dtype);
  if (source.strides[3] == 1 && target.strides[3] == 1) {
    std::memcpy(to, from, source.shape[3] * size);
    return;
  }
  for (int64_t c = 0; c < source.shape[3]; ++c) {
    std::memcpy(static_cast<char*>(to) + c * target.strides[3] * size,
                static_cast<const char*>(from) + c * source.strides[3] * size, size);
  }
}

void copy_apart(const ConstView& source, const View& target, std::span<const TokenRun> runs) {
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

/// The tokens that the runs take from a source, in memory of their own.
class SetAside {
 public:
  SetAside(const ConstView& source, std::span<const TokenRun> runs) {
    int64_t most = 0;
    std::vector<TokenRun> inward;
    for (const TokenRun& run : runs) {
      most = std::max(most, run.count);
      inward.push_back({run.sample, run.from, 0, run.count});
      outward_.push_back({std::ssize(outward_), 0, run.to, run.count});
    }
    tokens_ = view(memory_.data(), {std::ssize(runs), source.shape[1], most, source.shape[3]});
    tokens_.dtype = source.dtype;
    memory_.resize(tokens_.shape[0] * tokens_.strides[0] * size_of(source.dtype));
    tokens_.data = memory_.data();
    copy_apart(source, tokens_, inward);
  }

  void copy_to(const View& target) const { copy_apart(tokens_, target, outward_); }

 private:
  std::vector<uint8_t> memory_;
  View tokens_;
  std::vector<TokenRun> outward_;
};

}  // namespace

void copy_tokens(const ConstView& source, const View& target, std::span<const TokenRun> runs) {
  check_copy(source, target, runs);
  if (may_overlap(source, target)) return SetAside(source, runs).copy_to(target);
  copy_apart(source, target, runs);
}

void copy_tokens(const ConstView& k, const ConstView& v, const View& keys, const View& values,
                 std::span<const TokenRun> runs) {
  check_copy(v, values, runs);
  if (may_overlap(v, keys) || may_overlap(v, values)) {
    const SetAside unspoilt(v, runs);
    copy_tokens(k, keys, runs);
    return unspoilt.copy_to(values);
  }
  copy_tokens(k, keys, runs);
  copy_apart(v, values, runs);
}

}  // namespace maskfuse
