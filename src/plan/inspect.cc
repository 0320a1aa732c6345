// Reading a mask back from its plan: as an array, tiles of it, a coarse picture or a count.
#include <algorithm>
#include <array>
#include <map>

#include "core/checks.h"
#include "core/elements.h"
#include "core/text.h"
#include "core/threads.h"
#include "mask/arguments.h"
#include "plan/key_counter.h"

namespace maskfuse {
namespace {

/// Sets the flags of the keys that `row` sees among begin … end − 1. `flags` starts at `begin`.
void mark_keys(const PlanView& plan, Row row, int64_t begin, int64_t end, void* flags,
               int64_t stride) {
  const auto mark = [=](int64_t first, int64_t last) {
    for (int64_t j = first; j < last; ++j) static_cast<uint8_t*>(flags)[(j - begin) * stride] = 1;
  };
  for (const Span& span : spans_of(plan, row)) {
    if (span.begin < end && span.end > begin) {
      for_each_interval(span.within(begin, end), plan.pool, mark);
    }
  }
}

/// Counts the visible pairs in each cell of a strip of rows. The cells that a span covers whole are
/// tallied by their ends, for each pattern of bits, so a row costs its spans and not its width.
class StripCounts {
 public:
  StripCounts(const KeyCounter& count, int64_t cells, int64_t cell_keys)
      : count_(count), cell_keys_(cell_keys), pairs_(cells) {}

  void add(const Span& span) {
    const int64_t first = span.begin / cell_keys_;
    const int64_t last = (span.end - 1) / cell_keys_;
    pairs_[first] += in_cell(span, first);
    if (last > first) pairs_[last] += in_cell(span, last);
    if (last <= first + 1) return;
    ++covering_change_[{span.origin, first + 1}];
    --covering_change_[{span.origin, last}];
  }

  std::vector<int64_t> totals() && {
    int64_t covering = 0;
    int64_t cell = 0;
    for (const auto& [edge, change] : covering_change_) {
      const auto [origin, end] = edge;
      for (; covering > 0 && cell < end; ++cell)
        pairs_[cell] += covering * in_cell({0, INT32_MAX, origin}, cell);
      covering += change;
      cell = end;
    }
    return std::move(pairs_);
  }

 private:
  int64_t in_cell(const Span& span, int64_t cell) const {
    return count_(span.within(cell * cell_keys_, (cell + 1) * cell_keys_));
  }

  const KeyCounter& count_;
  int64_t cell_keys_;
  std::vector<int64_t> pairs_;
  std::map<std::pair<int64_t, int64_t>, int64_t> covering_change_;  // By origin and cell.
};

}  // namespace

void Mask::dense(const View& out) const {
  Argument("mask.dense", "out", out)
      .has_rank(4, 4, "[B, H, Lq, Lk]")
      .has_dtype(DType::kBool)
      .is_on(Device())
      .is_writable();
  const auto [batch, heads, queries, keys] = out.shape;
  const auto planned = Plan::of("mask.dense", *this, {batch, heads, queries, keys});
  if (out.empty()) return;
  const PlanView plan = planned->view();
  fill_zero(out);
  InterruptPoll poll;
  for (int64_t slice = 0; slice < batch * heads; ++slice) {
    const int64_t b = slice / heads;
    const int64_t h = slice % heads;
    for (int64_t i = 0; i < queries; ++i) {
      mark_keys(plan, plan.row(b, h, i), 0, keys, out.at(b, h, i), out.strides[3]);
      poll.after(keys);
    }
  }
}

void Mask::tiles(const MaskShape& shape, const ConstView& corners, const View& out) const {
  constexpr std::string_view kCall = "mask.tiles";
  Argument(kCall, "out", out)
      .has_rank(3, 3, "[N, rows, keys]")
      .has_dtype(DType::kBool)
      .is_on(Device())
      .is_writable();
  Argument(kCall, "corners", corners).has_shape({out.shape[0], 4}, "[N, 4]");
  const auto planned = Plan::of(kCall, *this, shape);
  if (out.empty()) return;
  const PlanView plan = planned->view();
  fill_zero(out);
  int64_t tile = 0;
  for (const auto& corner : integer_rows(kCall, "corners", corners)) {
    const std::array sizes{shape.batch, shape.heads, shape.queries, shape.keys};
    if (!std::ranges::equal(corner, sizes, [](int64_t i, int64_t n) { return 0 <= i && i < n; })) {
      fail(kCall, ": corners[", tile, "] is ", list_text(corner), "; it must lie within ",
           list_text(sizes));
    }
    for (int64_t i = 0; i < std::min(out.shape[1], shape.queries - corner[2]); ++i) {
      mark_keys(plan, plan.row(corner[0], corner[1], corner[2] + i), corner[3],
                corner[3] + out.shape[2], out.at(tile, i), out.strides[2]);
    }
    ++tile;
  }
}

void Mask::density(const MaskShape& shape, int64_t cell_queries, int64_t cell_keys,
                   const View& out) const {
  constexpr std::string_view kCall = "mask.density";
  for (const int64_t size : {cell_queries, cell_keys}) {
    check_at_least(kCall, "a cell's size", size, 1);
    check_length(kCall, "a cell's size", size);
  }
  const auto planned = Plan::of(kCall, *this, shape);
  const int64_t strips = ceil_div(shape.queries, cell_queries);
  const int64_t cells = ceil_div(shape.keys, cell_keys);
  Argument(kCall, "out", out)
      .has_shape({shape.batch, shape.heads, strips, cells}, "[B, H, query cells, key cells]")
      .is_floating()
      .is_on(Device())
      .is_writable();
  if (out.empty()) return;
  const PlanView plan = planned->view();
  const KeyCounter count(*planned);
  InterruptPoll poll;
  for (int64_t task = 0; task < shape.batch * shape.heads * strips; ++task) {
    const int64_t b = task / strips / shape.heads;
    const int64_t h = task / strips % shape.heads;
    const int64_t first = task % strips * cell_queries;
    const int64_t rows = std::min(cell_queries, shape.queries - first);
    StripCounts counts(count, cells, cell_keys);
    for (int64_t i = first; i < first + rows; ++i) {
      for (const Span& span : spans_of(plan, plan.row(b, h, i))) counts.add(span);
      poll.after(shape.keys / kWordBits);
    }
    const std::vector<int64_t> pairs = std::move(counts).totals();
    for (int64_t cell = 0; cell < cells; ++cell) {
      const int64_t area = rows * std::min(cell_keys, shape.keys - cell * cell_keys);
      put(static_cast<double>(pairs[cell]) / static_cast<double>(area), out, b, h, task % strips,
          cell);
    }
  }
}

int64_t Mask::count(const MaskShape& shape) const {
  const auto planned = Plan::of("mask.count", *this, shape);
  if (planned->rows().empty()) return 0;
  const PlanView plan = planned->view();
  const KeyCounter count(*planned);
  int64_t pairs = 0;
  InterruptPoll poll;
  for (const Row row : planned->rows()) {
    for (const Span& span : spans_of(plan, row)) pairs += count(span);
    poll.after(shape.keys / kWordBits);
  }
  // Each planned row stands for all the rows along the axes that the mask ignores.
  const int64_t slices = planned->shape().batch * planned->shape().heads;
  for (const int64_t copies :
       {shape.batch / planned->shape().batch, shape.heads / planned->shape().heads,
        shape.queries / (std::ssize(planned->rows()) / slices)}) {
    if (__builtin_mul_overflow(pairs, copies, &pairs)) {
      throw Error("mask.count: the number of visible pairs does not fit in 64 bits");
    }
  }
  return pairs;
}

int64_t Mask::plan(const MaskShape& shape) const {
  return Plan::of("mask.plan", *this, shape)->bytes();
}

}  // namespace maskfuse
