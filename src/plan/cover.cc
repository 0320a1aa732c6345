#include "plan/cover.h"

#include <algorithm>
#include <tuple>

namespace maskfuse {
namespace {

/// Grows `into` to take in `span`, if they touch and have the same bits.
bool absorb(Span& into, const Span& span) {
  if (into.origin != span.origin || span.begin > into.end || span.end < into.begin) return false;
  into.begin = std::min(into.begin, span.begin);
  into.end = std::max(into.end, span.end);
  return true;
}

void coalesce(std::vector<Span>& spans) {
  if (spans.size() < 2) return;
  std::ranges::sort(spans, {}, [](const Span& span) { return std::tie(span.origin, span.begin); });
  size_t last = 0;
  for (size_t i = 1; i < spans.size(); ++i) {
    if (!absorb(spans[last], spans[i])) spans[++last] = spans[i];
  }
  spans.resize(last + 1);
}

void add(std::vector<Span>& spans, const Span& span) {
  if (spans.empty() || !absorb(spans.back(), span)) spans.push_back(span);
}

}  // namespace

std::span<const Span> Cover::spans(const PlanView& plan, std::span<const Row> rows) {
  scratch_.clear();
  Row previous;
  for (const Row row : rows) {
    if (row == previous) continue;
    for (const Span& span : spans_of(plan, row)) add(scratch_, span);
    previous = row;
  }
  coalesce(scratch_);
  return scratch_;
}

void Cover::find_visited(const PlanView& plan, std::span<const Row> rows) {
  visited_.clear();
  for (const Span& span : spans(plan, rows)) {  // Bits that the rows share are read once.
    if (span.solid()) {
      add(visited_, span);
      continue;
    }
    for (int32_t w = span.first_word(); w < span.end_word(); ++w) {
      if (span.word(plan.pool, w) == 0) continue;
      add(visited_, {std::max(span.begin, w * kWordBits), std::min(span.end, (w + 1) * kWordBits)});
    }
  }
  coalesce(visited_);
}

void Cover::find_common(const PlanView& plan, std::span<const Row> rows) {
  common_ = visited_;
  Row previous;
  for (const Row row : rows) {
    if (common_.empty()) return;
    if (row.count == 0 || row == previous) continue;
    scratch_.clear();
    const Span* own = plan.spans + row.first;
    const Span* const own_end = own + row.count;
    for (auto common = common_.begin(); common != common_.end() && own != own_end;) {
      const Span both{std::max(common->begin, own->begin), std::min(common->end, own->end)};
      if (own->solid() && both.begin < both.end) scratch_.push_back(both);
      if (common->end == both.end) ++common;
      if (own->end == both.end) ++own;
    }
    common_.swap(scratch_);
    previous = row;
  }
}

std::span<const Run> Cover::of(const PlanView& plan, std::span<const Row> rows) {
  find_visited(plan, rows);
  find_common(plan, rows);
  runs_.clear();
  auto common = common_.begin();
  for (const Span& visited : visited_) {
    int32_t at = visited.begin;
    for (; common != common_.end() && common->end <= visited.end; ++common) {
      if (at < common->begin) runs_.push_back({at, common->begin, false});
      runs_.push_back({common->begin, common->end, true});
      at = common->end;
    }
    if (at < visited.end) runs_.push_back({at, visited.end, false});
  }
  return runs_;
}

}  // namespace maskfuse
