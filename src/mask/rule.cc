#include "mask/rule.h"

#include "core/text.h"
#include "mask/standing.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

Traits comparing_positions(Traits traits) {
  traits.reads_positions = true;
  return traits;
}

}  // namespace

Rule::Rule(Traits traits, std::vector<Mask> operands)
    : traits_(std::move(traits)), operands_(std::move(operands)) {
  if (traits_.depth > kMaxMaskDepth) {
    fail("mask: the expression nests deeper than the limit of ", kMaxMaskDepth,
         " levels; a chain of one operator counts as one level");
  }
  if (traits_.terms > kMaxMaskTerms) {
    fail("mask: the expression has more than the limit of ", kMaxMaskTerms,
         " terms; use documents, blocks or from_function for a pattern with many parts");
  }
}

void Rule::place(const Frame& frame, Standing& standing) const {
  for (const Mask& operand : operands_) {
    if (operand.rule().traits().places) operand.rule().place(frame, standing);
  }
}

bool Rule::counts_from_last_key() const {
  return std::ranges::any_of(
      operands_, [](const Mask& operand) { return operand.rule().counts_from_last_key(); });
}

Span left_behind_by_all(std::span<const Mask> masks, int64_t position) {
  Span common = {0, INT32_MAX};
  for (const Mask& mask : masks) {
    const Span own = mask.rule().left_behind(position);
    common = common.within(own.begin, own.end);
  }
  return common.begin < common.end ? common : Span();
}

PositionalRule::PositionalRule(Traits traits) : Rule(comparing_positions(std::move(traits))) {}

void PositionalRule::emit(const Slab& slab, RowList& out) const {
  const KeyMap* const key_map = slab.standing->key_map();
  if (key_map == nullptr) return emit_positions(slab, out);
  RowList by_position;
  slab.standing->positions_of_places().for_each_run(
      slab.place(0), slab.rows, [&](int64_t place, int64_t count, int64_t position) {
        Slab run = slab.part(place - slab.offset, count, position);
        run.keys = slab.standing->extent;
        emit_positions(run, by_position);
      });
  key_map->pull(by_position, slab.pool, out);
}

const MaskExtents& Mask::extents() const { return rule_->traits(); }

std::string Mask::repr() const { return rule_->repr(); }

}  // namespace maskfuse
