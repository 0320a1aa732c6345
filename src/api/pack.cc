#include "maskfuse/pack.h"

#include <cstring>
#include <string>
#include <unordered_map>

#include "core/checks.h"
#include "core/elements.h"
#include "core/text.h"
#include "mask/arguments.h"

namespace maskfuse {
namespace {

constexpr std::string_view kCall = "pack";
constexpr int64_t kNone = -1;

/// The row as a tree of runs. A sample follows a run by comparing its next token, so only the first
/// token of each run is ever looked up.
class RunTree {
 public:
  RunTree(const ConstView& tokens, const std::vector<int64_t>& sources)
      : tokens_(tokens), sources_(sources) {}

  /// The row's token that follows `parent` and equals the one in `slot`, or kNone.
  int64_t find(int64_t parent, int64_t slot) const {
    const int64_t next = parent + 1;
    if (next < std::ssize(sources_) && !starts_run_[next] && alike(sources_[next], slot)) {
      return next;
    }
    const auto run = runs_.find(key(parent, slot));
    return run == runs_.end() ? kNone : run->second;
  }

  /// Notes the token that the row is about to get.
  void grow(int64_t parent, int64_t slot, bool starts_run) {
    if (starts_run) runs_.emplace(key(parent, slot), std::ssize(sources_));
    starts_run_.push_back(starts_run);
  }

 private:
  int64_t parts() const { return tokens_.rank == 3 ? tokens_.shape[2] : 1; }

  std::string_view part(int64_t slot, int64_t index) const {
    const void* element = tokens_.at(slot / tokens_.shape[1], slot % tokens_.shape[1], index);
    return {static_cast<const char*>(element), static_cast<size_t>(size_of(tokens_.dtype))};
  }

  bool alike(int64_t slot, int64_t other) const {
    for (int64_t index = 0; index < parts(); ++index) {
      if (part(slot, index) != part(other, index)) return false;
    }
    return true;
  }

  std::string key(int64_t parent, int64_t slot) const {
    std::string bytes(sizeof parent, '\0');
    std::memcpy(bytes.data(), &parent, sizeof parent);
    for (int64_t index = 0; index < parts(); ++index) bytes += part(slot, index);
    return bytes;
  }

  ConstView tokens_;
  const std::vector<int64_t>& sources_;
  std::vector<bool> starts_run_;
  std::unordered_map<std::string, int64_t> runs_;
};

void check(const ConstView& keep, const std::optional<ConstView>& tokens) {
  Argument(kCall, "keep", keep).has_rank(2, 2, "[B, L]").is_on(Device());
  check_length(kCall, "the batch", keep.shape[0]);
  check_length(kCall, "the length", keep.shape[1]);
  check_length(kCall, "B × L", keep.shape[0] * keep.shape[1]);
  if (!tokens) return;
  Argument(kCall, "tokens", *tokens).has_rank(2, 3, "[B, L] or [B, L, K]").is_on(Device());
  if (tokens->shape[0] != keep.shape[0] || tokens->shape[1] != keep.shape[1]) {
    fail(kCall, ": tokens is ", array_text(*tokens), " and keep is ", array_text(keep),
         "; both must start with [B, L]");
  }
}

bool is_kept(const ConstView& keep, int64_t sample, int64_t index) {
  const double flag = get(keep, sample, index);
  if (flag != 0 && flag != 1) fail(kCall, ": keep holds ", flag, "; it must be bool, or 0 and 1");
  return flag == 1;
}

}  // namespace

Packing pack(const ConstView& keep, const std::optional<ConstView>& tokens) {
  check(keep, tokens);
  const int64_t length = keep.shape[1];
  Packing row;
  row.places.assign(keep.shape[0] * length, kNone);
  std::optional<RunTree> tree;
  if (tokens) tree.emplace(*tokens, row.sources);
  for (int64_t sample = 0; sample < keep.shape[0]; ++sample) {
    int64_t last = kNone;
    int64_t position = 0;
    bool follows = true;  // Every token of this sample so far was in the row already.
    for (int64_t index = 0; index < length; ++index) {
      if (!is_kept(keep, sample, index)) continue;
      const int64_t slot = sample * length + index;
      int64_t place = tree && follows ? tree->find(last, slot) : kNone;
      if (place == kNone) {
        if (tree) tree->grow(last, slot, follows);
        follows = false;
        place = std::ssize(row.sources);
        row.sources.push_back(slot);
        row.positions.push_back(position);
      }
      row.places[slot] = last = place;
      ++position;
    }
  }
  return row;
}

}  // namespace maskfuse
