// Plans that are made on a device, as those of dense masks that are there already.
#pragma once

#include <memory>

#include "backends/cuda/planning/schedule.h"
#include "backends/cuda/runtime/session.h"
#include "mask/bit_pool.h"
#include "plan/outline.h"
#include "plan/problem.h"

namespace maskfuse::cuda {

/// A plan that work on a device has written there.
struct Scan {
  Extents shape;  ///< [B, H, Q, K], with size 1 on the first three where they broadcast.
  PlanView plan;
  Queue queue;
  std::shared_ptr<void> memory;
  int32_t most_spans = 1;  ///< Of a row.
  std::shared_ptr<const Memo> derived = std::make_shared<Memo>();

  /// In the scan of an array, every row has one span, and words of its own for all keys.
  MASKFUSE_PORTABLE static int64_t words_per_row(int64_t keys) {
    return ceil_div<int64_t>(keys, kWordBits);
  }
};

/// Of a bool array.
Scan scan_rows(Session& session, const ConstView& array);

/// Of a floating one: see `scan_bias`. A `gap` with null data is infinite.
Scan scan_bias_rows(Session& session, const ConstView& array, const ConstView& gap);

/// `left op right`, with a bit for each pair. kNot takes the same plan twice.
Scan join_bits(Session& session, BitOp op, const Scan& left, const Scan& right);

/// `solid & other`, where `solid` has no bits. The result shares those of `other`.
Scan clip(Session& session, const Scan& solid, const Scan& other);

/// Writes out `count` rows of an outline that is on the device.
void write_rows(const Session& session, const OutlineView& outline, int64_t count, Row* rows,
                Span* spans);

/// A mask whose plan is on the device, where work on the session's queue has written it.
Mask mask_of(const Session& session, Scan scan);

/// A schedule without its tasks, which is kept with the scan.
Schedule survey(Session& session, const Scan& scan, int64_t queries, const Tiling& tiling);

}  // namespace maskfuse::cuda
