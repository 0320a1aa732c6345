// `&`, `|` and `~` over scanned arrays and other masks, worked out where the arrays are.
#include <algorithm>
#include <optional>

#include "backends/cuda/back_end.h"
#include "backends/cuda/planning/scanned_mask.h"
#include "backends/cuda/planning/scheduler.h"
#include "mask/table.h"

namespace maskfuse::cuda {
namespace {

using Operator = Rule::Precedence;

bool holds_scan(const Mask& mask) {
  return scan_in(mask.rule()) != nullptr || std::ranges::any_of(mask.rule().operands(), holds_scan);
}

class Combiner {
 public:
  Combiner(Session& session, const MaskShape& shape) : session_(session), shape_(shape) {}

  bool can_combine(const Mask& mask) const {
    const Rule& rule = mask.rule();
    if (const Scan* const scan = scan_in(rule)) {
      const Queue& queue = session_.queue();
      // Backward may be captured in a graph of its own, which is replayed after forward's.
      const bool follows = scan->queue == queue || (scan->queue.capturing && queue.capturing &&
                                                    scan->queue.device == queue.device);
      return follows && scan->shape[3] == shape_.keys;
    }
    if (!holds_scan(mask)) return true;
    // Parts are planned apart, so none may say where the tokens of the others stand.
    if (rule.precedence() == Operator::kCall || rule.traits().places || rule.traits().is_live)
      return false;
    return std::ranges::all_of(rule.operands(),
                               [&](const Mask& operand) { return can_combine(operand); });
  }

  /// It is remembered with the mask, so that all layers of a model share it.
  Scan combined(const Mask& mask) {
    const Rule& rule = mask.rule();
    if (const Scan* const scan = scan_in(rule)) return *scan;
    return *rule.plans().get<Scan>(
        {session_.queue().key(), shape_.batch << 32 | shape_.heads, shape_.queries, shape_.keys},
        [&] { return rule.precedence() == Operator::kNot ? complement(rule) : junction(rule); });
  }

 private:
  Scan complement(const Rule& rule) {
    const Scan operand = held(combined(rule.operand()));
    return join_bits(session_, BitOp::kNot, operand, operand);
  }

  Scan junction(const Rule& rule) {
    const BitOp op = rule.precedence() == Operator::kAnd ? BitOp::kAnd : BitOp::kOr;
    std::optional<Scan> scanned;
    std::optional<Mask> rest;
    for (const Mask& operand : rule.operands()) {
      if (holds_scan(operand)) {
        const Scan next = held(combined(operand));
        scanned = scanned ? held(join_bits(session_, op, *scanned, next)) : next;
      } else {
        rest = !rest ? operand : op == BitOp::kAnd ? *rest & operand : *rest | operand;
      }
    }
    if (!rest) return *scanned;
    if (const auto outline = Outline::of(*rest, shape_)) {
      const OutlineView view = outline->view();
      const Scan solid = {{outline->shape().batch, 1, view.rows, shape_.keys},
                          upload(session_, *outline),
                          session_.queue(),
                          nullptr,
                          view.layers};
      return op == BitOp::kAnd ? clip(session_, solid, *scanned)
                               : join_bits(session_, op, solid, *scanned);
    }
    const auto plan = Plan::of("attention", *rest, shape_);
    return join_bits(session_, op, {distinct_rows(rest->rule(), shape_), upload(session_, *plan)},
                     *scanned);
  }

  /// The pool learns of the work that reads it only when the session ends.
  Scan held(Scan scan) {
    session_.hold(scan.memory);
    return scan;
  }

  Session& session_;
  MaskShape shape_;
};

}  // namespace

std::shared_ptr<const Scan> scan_for(const Mask& mask, const Problem& problem) {
  if (!holds_scan(mask)) return nullptr;
  Session session(problem.q.device, *problem.cuda);
  Combiner combiner(session, problem.mask_shape());
  if (!combiner.can_combine(mask)) return nullptr;
  return std::make_shared<const Scan>(combiner.combined(mask));
}

}  // namespace maskfuse::cuda
