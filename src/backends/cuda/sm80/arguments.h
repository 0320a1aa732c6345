// What the host hands to the kernels.
#pragma once

#include "backends/cuda/call.h"
#include "backends/cuda/mma/split.h"
#include "backends/cuda/planning/schedule.h"
#include "backends/cuda/row_terms.h"
#include "backends/cuda/sm80/shapes.h"

namespace maskfuse::cuda::sm80 {

/// An element is `factor` · q·k, or `factor` · tanh(`squash` · q·k), plus the bias and ALiBi's
/// term. A score is `unit` times an element, so a call without options needs no pass over its
/// elements.
struct Units {
  bool has_options;  ///< Whether an element is anything but q·k.
  bool squashes;
  float squash;
  float factor;
  float unit;
  float log2_unit;
  float gain;  ///< Dropout's.
};

/// What backward knows of a query. A probability is `factor` · exp(unit · (element − `peak`)).
struct alignas(16) QueryNumbers {
  static constexpr float kUnknown = -1.0F;

  float peak;
  float factor;  ///< 0 if the row has no weight, and kUnknown until its peak has been found.
  float baseline;
  uint32_t dropout_stream;
};

/// Every row of `call`'s arrays, and of the results, is whole aligned chunks. The bias has the
/// call's dtype or float32, and rows of whole aligned pairs; a row that is the same for all keys
/// has kTileKeys of them.
struct Arguments {
  Call call;
  Units units;
  Schedule schedule;

  /// Backward's arrays have whole tiles of queries for each sample and head.
  MASKFUSE_PORTABLE int64_t entry(int32_t sample, int32_t head, int32_t query) const {
    return (int64_t{sample} * call.heads + head) * round_up(call.queries, kTileKeys) + query;
  }
};

struct ForwardArguments : Arguments {
  enum class Goal : uint8_t {
    kOutput,
    kParts,  ///< Decoding: `out` gets the sums of each part of the keys, as `Split` describes.
    kPeaks   ///< For backward: the `numbers` that are unknown, and those rows' `sink_shares`.
  };

  static constexpr int32_t kOneHead = 30;

  Goal goal = Goal::kOutput;
  int32_t query_bits = kOneHead;  ///< So many bits of a row are its query, and the rest its head.
  Split split = {.heads = 1};
  View out;
  View lse;

  ConstView given_lse;
  QueryNumbers* numbers;
  View sink_shares;
};

struct BackwardArguments : Arguments {
  ConstView d_out;
  View d_k;
  View d_v;
  QueryNumbers* numbers;
  float* query_sums;  ///< d q, in pieces of 16 rows by a group, as a warp's registers hold them.

  /// Null, or where d score is added up: at the pair's query and key, each ANDed with its mask.
  View bias_sums;
  int32_t query_mask = -1;
  int32_t key_mask = -1;

  /// Null unless the sums must be taken in order. Then `counters[0]` numbers the thread blocks, and
  /// one for each tile of queries counts the blocks that have added to it.
  uint32_t* counters;
};

void launch_forward(Session& session, const ForwardShape& shape, const Footprint& footprint,
                    const ForwardArguments& arguments);

/// Joins what `launch_forward` left of the parts into `out` and `arguments.lse`.
void launch_join(Session& session, const ForwardArguments& arguments, const View& out);

void launch_begin_backward(Session& session, const BackwardArguments& arguments,
                           const ConstView& lse, const RowTerms& terms);
void launch_backward(Session& session, const BackwardShape& shape, const Footprint& footprint,
                     const BackwardArguments& arguments, int64_t blocks);
void launch_end_backward(Session& session, const BackwardArguments& arguments, const View& d_q);

/// Sums a float32 array over the axis on which `to` has size 1.
void launch_fold(Session& session, const ConstView& from, int axis, const View& to);

}  // namespace maskfuse::cuda::sm80
