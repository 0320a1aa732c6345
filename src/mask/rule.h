// What a kind of mask implements. A new kind is one subclass of Rule, and touches no kernel.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/memo.h"
#include "mask/bands.h"
#include "mask/row_list.h"
#include "mask/serial.h"
#include "mask/slab.h"
#include "mask/traits.h"

namespace maskfuse {

class Rule {
 public:
  explicit Rule(Traits traits, std::vector<Mask> operands = {});
  Rule(const Rule&) = delete;
  Rule& operator=(const Rule&) = delete;
  virtual ~Rule() = default;

  /// Adds one row to `out` for each of the slab's.
  virtual void emit(const Slab& slab, RowList& out) const = 0;

  /// Adds the same rows in closed form, or gives false. Keys' positions are their slots.
  virtual bool outline(const Slab& /*slab*/, Bands& /*out*/) const { return false; }

  /// Says where a sample's tokens stand, for the whole expression. By default the operands do.
  virtual void place(const Frame& frame, Standing& standing) const;

  /// Positions that no query at `position` or after it sees, in any sample or head. A cache frees
  /// them, so a rule that cannot tell gives none.
  virtual Span left_behind(int64_t /*position*/) const { return {}; }

  /// Whether a row depends on how many keys follow it. By default, if that of an operand does.
  virtual bool counts_from_last_key() const;

  /// Writes its kind, and then what that kind's reader in serial.cc takes.
  virtual void write(Writer& out) const = 0;

  /// The expression that builds this mask.
  virtual std::string repr() const = 0;

  /// How tightly `repr` binds, for placing parentheses.
  enum class Precedence : uint8_t { kOr, kAnd, kNot, kCall };
  virtual Precedence precedence() const { return Precedence::kCall; }
  std::string repr_within(Precedence outer) const {
    return precedence() < outer ? "(" + repr() + ")" : repr();
  }

  const Traits& traits() const { return traits_; }
  std::span<const Mask> operands() const { return operands_; }
  const Mask& operand() const { return operands_.front(); }
  const Memo& plans() const { return plans_; }

 private:
  Traits traits_;
  std::vector<Mask> operands_;
  Memo plans_;
};

/// A rule that compares positions. It is written as if each key's position were its slot.
class PositionalRule : public Rule {
 public:
  explicit PositionalRule(Traits traits);
  void emit(const Slab& slab, RowList& out) const final;

 private:
  virtual void emit_positions(const Slab& slab, RowList& out) const = 0;
};

/// What all of the masks leave behind.
Span left_behind_by_all(std::span<const Mask> masks, int64_t position);

template <class Kind, class... Arguments>
Mask make_mask(Arguments&&... arguments) {
  return Mask(std::make_shared<const Kind>(std::forward<Arguments>(arguments)...));
}

}  // namespace maskfuse
