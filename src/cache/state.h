// All that a KVCache holds.
#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "cache/page_table.h"
#include "cache/pool.h"
#include "cache/replay.h"
#include "cache/turns.h"

namespace maskfuse::cache {

/// The rows of an append, which queries and drafts stand at until the next truncation.
struct Rows {
  int64_t width = 0;  ///< Padding included. If they are packed, the sum of the counts.
  Side side = Side::kRight;
  bool is_packed = false;
  PerSample counts;  ///< The real rows of each sample, which are its last tokens.

  int64_t first_real(int64_t b) const { return side == Side::kLeft ? width - counts[b] : 0; }
  bool operator==(const Rows&) const = default;
};

/// An append that some layers have yet to make.
struct Step {
  Rows rows;
  std::vector<bool> has_come;           ///< For each layer.
  Mirrored<TokenRun> writes;            ///< From k and v to the pages.
  std::span<const TokenRun> on_device;  ///< In their place, if the step is captured.
  bool is_captured = false;
};

struct Attending;

struct State {
  State(int64_t reserved, std::optional<Mask> mask, int64_t layers, int64_t page_size);

  /// Refuses a layer that is out of range.
  const Pool::Layer* layer(std::string_view call, int64_t index) const;

  /// Also refuses one that has not begun, or lacks its part of the step.
  const Pool::Layer& filled_layer(std::string_view call, int64_t index) const;

  void check_between_steps(std::string_view call) const;

  /// Makes room for an edit, and carries out its copies.
  void carry_out(Memory& memory, PageTable::Edit& edit, int64_t batch,
                 Pool::Layer* newcomer = nullptr);

  /// Frees what no query of the sample sees from this slot on.
  void evict(int64_t sample, int64_t slot) noexcept;

  /// Forgets what was worked out from the table.
  void changed() noexcept;

  /// After this no query stands at the rows of an append.
  void forget_rows() noexcept;

  int64_t reserved;
  std::optional<Mask> mask;
  PageTable table;
  Pool pool;
  Rows newest;
  std::optional<Step> step;
  Replay replay;
  Turns turns;

  /// The recent ways of attending, which all layers share.
  std::vector<std::shared_ptr<const Attending>> attendings;

  /// For `keys` and `values`, by layer.
  struct Copy {
    std::vector<std::byte> bytes;
    Pair arrays;
    bool is_stale = true;
  };
  std::map<int64_t, Copy> copies;
};

/// One number for each of `batch` samples, from a list that may have one for all.
PerSample for_each_sample(std::string_view call, const PerSample& lengths, int64_t batch);

void check_up_to(std::string_view call, int64_t sample, int64_t length, int64_t most);

}  // namespace maskfuse::cache
