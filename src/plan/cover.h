#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/plan_view.h"

namespace maskfuse {

/// Keys begin … end − 1, as a block of query rows sees them.
struct Run {
  int32_t begin;
  int32_t end;
  bool full;  ///< Every row that has any span sees all of these keys. Otherwise ask the plan.

  bool operator==(const Run&) const = default;
};

/// Works out which keys a block of rows must visit. Reuse one to reuse its memory.
class Cover {
 public:
  /// Sorted, disjoint runs that hold every key which any of the rows sees. The cost follows the
  /// rows' spans, not their length. The result lasts until the next call.
  std::span<const Run> of(const PlanView& plan, std::span<const Row> rows);

  /// The rows' spans, joined where they touch and have the same bits. It lasts as long.
  std::span<const Span> spans(const PlanView& plan, std::span<const Row> rows);

 private:
  void find_visited(const PlanView& plan, std::span<const Row> rows);
  void find_common(const PlanView& plan, std::span<const Row> rows);

  std::vector<Span> visited_;
  std::vector<Span> common_;
  std::vector<Span> scratch_;
  std::vector<Run> runs_;
};

}  // namespace maskfuse
