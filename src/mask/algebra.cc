// `&`, `|` and `~`, as set operations on the spans of each row.
#include <limits>

#include "mask/rule.h"

namespace maskfuse {
namespace {

/// The result where two spans overlap on `span`'s keys.
Span overlap(BitOp op, Span span, int64_t other, BitPool& pool) {
  if (span.origin == other) return span;
  if (!span.solid() && other != Span::kSolid) return pool.apply(op, span, other);
  if (span.solid() == (op == BitOp::kAnd)) span.origin = other;
  return span;
}

/// Sweeps both rows from left to right, stopping at each edge of a span.
void join_row(BitOp op, std::span<const Span> left, std::span<const Span> right, BitPool& pool,
              RowList& out) {
  constexpr int32_t kFar = std::numeric_limits<int32_t>::max();
  int32_t at = 0;
  while (op == BitOp::kAnd ? !left.empty() && !right.empty() : !left.empty() || !right.empty()) {
    const Span a = left.empty() ? Span{kFar, kFar} : left.front();
    const Span b = right.empty() ? Span{kFar, kFar} : right.front();
    at = std::max(at, std::min(a.begin, b.begin));
    const bool in_a = a.begin <= at;
    const bool in_b = b.begin <= at;
    const int32_t end = std::min(in_a ? a.end : a.begin, in_b ? b.end : b.begin);
    if (in_a && in_b) {
      out.add(overlap(op, {at, end, a.origin}, b.origin, pool));
    } else if (op == BitOp::kOr) {
      out.add({at, end, in_a ? a.origin : b.origin});
    }
    at = end;
    if (a.end == at) left = left.subspan(1);
    if (b.end == at) right = right.subspan(1);
  }
  out.end_row();
}

/// Any number of operands under one operator, so that a long chain stays one level deep.
class Junction final : public Rule {
 public:
  Junction(BitOp op, std::span<const Mask> parts)
      : Rule(joined_traits(op, parts), flattened(op, parts)), op_(op) {}

  void emit(const Slab& slab, RowList& out) const override { emit_range(operands(), slab, out); }

  bool outline(const Slab& slab, Bands& out) const override {
    const size_t first = out.all.size();
    return std::ranges::all_of(operands(), [&](const Mask& operand) {
      const size_t second = out.all.size();
      return operand.rule().outline(slab, out) &&
             (op_ == BitOp::kOr || &operand == operands().data() ||
              out.intersect(slab, first, second));
    });
  }

  void write(Writer& out) const override { out("junction", op_ == BitOp::kAnd, operands()); }

  Span left_behind(int64_t position) const override {
    if (op_ == BitOp::kOr) return left_behind_by_all(operands(), position);
    Span most;  // Of two that lie apart, the later is the one that goes on growing.
    for (const Mask& operand : operands()) {
      const Span own = operand.rule().left_behind(position);
      if (own.begin <= most.end && most.begin <= own.end) {
        most = {std::min(most.begin, own.begin), std::max(most.end, own.end)};
      } else if (own.end > most.end) {
        most = own;
      }
    }
    return most;
  }

  std::string repr() const override {
    std::string text;
    for (const Mask& operand : operands()) {
      if (!text.empty()) text += op_ == BitOp::kAnd ? " & " : " | ";
      text += operand.rule().repr_within(Precedence::kNot);
    }
    return text;
  }

  Precedence precedence() const override {
    return op_ == BitOp::kAnd ? Precedence::kAnd : Precedence::kOr;
  }

 private:
  static const Junction* as_chain(BitOp op, const Mask& mask) {
    const auto* junction = dynamic_cast<const Junction*>(&mask.rule());
    return junction != nullptr && junction->op_ == op ? junction : nullptr;
  }

  static std::vector<Mask> flattened(BitOp op, std::span<const Mask> parts) {
    std::vector<Mask> operands;
    for (const Mask& part : parts) {
      const Junction* chain = as_chain(op, part);
      const auto more = chain != nullptr ? chain->operands() : std::span(&part, 1);
      operands.insert(operands.end(), more.begin(), more.end());
    }
    return operands;
  }

  static Traits joined_traits(BitOp op, std::span<const Mask> parts) {
    Traits traits;
    traits.terms = 0;
    for (const Mask& part : parts) {
      Traits operand = part.rule().traits();
      if (as_chain(op, part) != nullptr) --operand.depth;
      traits.include(op == BitOp::kAnd ? "mask & mask" : "mask | mask", operand);
    }
    return traits;
  }

  /// Joins by halves, so that n operands with an interval each cost n log n.
  void emit_range(std::span<const Mask> operands, const Slab& slab, RowList& out) const {
    out.reserve(slab.rows);
    if (operands.size() == 1) return operands[0].rule().emit(slab, out);
    RowList left;
    RowList right;
    emit_range(operands.first(operands.size() / 2), slab, left);
    emit_range(operands.subspan(operands.size() / 2), slab, right);
    for (int64_t row = 0; row < slab.rows; ++row) {
      if (left.repeats(row) && right.repeats(row)) {
        out.repeat_row();
      } else {
        join_row(op_, left[row], right[row], slab.pool, out);
      }
    }
  }

  BitOp op_;
};

class Complement final : public Rule {
 public:
  explicit Complement(const Mask& operand) : Rule(complement_traits(operand), {operand}) {}

  void emit(const Slab& slab, RowList& out) const override {
    RowList inner;
    operand().rule().emit(slab, inner);
    for (int64_t row = 0; row < slab.rows; ++row) {
      if (inner.repeats(row)) {
        out.repeat_row();
        continue;
      }
      int32_t at = 0;
      for (const Span& span : inner[row]) {
        out.add({at, span.begin});
        if (!span.solid()) out.add(slab.pool.apply(BitOp::kNot, span, span.origin));
        at = span.end;
      }
      out.add({at, slab.keys});
      out.end_row();
    }
  }

  std::string repr() const override { return "~" + operand().rule().repr_within(precedence()); }
  Precedence precedence() const override { return Precedence::kNot; }
  void write(Writer& out) const override { out("not", operand()); }

 private:
  static Traits complement_traits(const Mask& operand) {
    Traits traits = Traits::over(operand);
    traits.grid.clear();
    return traits;
  }
};

}  // namespace

Mask operator&(const Mask& left, const Mask& right) {
  return make_mask<Junction>(BitOp::kAnd, std::array{left, right});
}

Mask operator|(const Mask& left, const Mask& right) {
  return make_mask<Junction>(BitOp::kOr, std::array{left, right});
}

Mask read_junction(Reader& in) {
  const BitOp op = in.flag() ? BitOp::kAnd : BitOp::kOr;
  const std::vector<Mask> operands = in.list(&Reader::mask);
  in.check(operands.size() > 1, "an operator lacks an operand");
  return make_mask<Junction>(op, operands);
}

Mask operator~(const Mask& mask) {
  const auto* complement = dynamic_cast<const Complement*>(&mask.rule());
  return complement != nullptr ? complement->operand() : make_mask<Complement>(mask);
}

}  // namespace maskfuse
