#include "mask/rule.h"

#include "core/text.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

void agree(std::string_view call, std::string_view what, int64_t size, int64_t other) {
  if (size != other) {
    fail(call, ": one mask is for ", what, " ", size, " and another for ", other,
         "; they must agree");
  }
}

void include_axis(std::string_view call, std::string_view what, int64_t& size, int64_t other) {
  if (size == 1) size = other;
  if (other != 1) agree(call, what, size, other);
}

void include_length(std::string_view call, std::string_view what, std::optional<int64_t>& length,
                    std::optional<int64_t> other) {
  if (!length) length = other;
  if (length && other) agree(call, what, *length, *other);
}

}  // namespace

void Traits::include(std::string_view call, const Traits& operand) {
  include_axis(call, "batch size", batch, operand.batch);
  include_axis(call, "head count", heads, operand.heads);
  include_length(call, "query length", queries, operand.queries);
  include_length(call, "key length", keys, operand.keys);
  by_sample |= operand.by_sample;
  by_head |= operand.by_head;
  by_query |= operand.by_query;
  uses_default_offset |= operand.uses_default_offset;
  may_pad_right |= operand.may_pad_right;
  for (const PerSample& offset : operand.offsets) {
    if (offsets.empty() || (offsets.size() == 1 && offsets[0] != offset)) offsets.push_back(offset);
  }
  depth = std::max(depth, operand.depth + 1);
  terms += operand.terms;
}

Rule::Rule(Traits traits) : traits_(std::move(traits)) {
  if (traits_.depth > kMaxMaskDepth) {
    fail("mask: the expression nests deeper than the limit of ", kMaxMaskDepth,
         " levels; a chain of one operator counts as one level");
  }
  if (traits_.terms > kMaxMaskTerms) {
    fail("mask: the expression has more than the limit of ", kMaxMaskTerms,
         " terms; use documents, blocks or from_function for a pattern with many parts");
  }
}

const MaskExtents& Mask::extents() const { return rule_->traits(); }

std::string Mask::repr() const { return rule_->repr(); }

}  // namespace maskfuse
