// What the host hands to the kernels.
#pragma once

#include <cuda.h>

#include "backends/cuda/call.h"
#include "backends/cuda/mma/split.h"
#include "backends/cuda/planning/schedule.h"

namespace maskfuse::cuda::sm90 {

inline constexpr int kTileKeys = 128;
inline constexpr int kForwardQueries = 128;
inline constexpr int kDecodeRows = 64;

/// The keys that one copy takes: as many as lie evenly spaced, wherever a tile begins.
constexpr int keys_per_copy(const KeyStore& store, int tile_keys = kTileKeys) {
  if (store.kind != KeyStore::Kind::kPaged || store.table.shape[1] == 1) return tile_keys;
  const auto rows = static_cast<int>(store.slab_rows % tile_keys) | tile_keys;
  return rows & -rows;
}

/// Forward's sums leave room for fewer keys at the largest head size.
constexpr int forward_keys(int channels) { return channels == 256 ? 64 : kTileKeys; }

/// Backward's accumulators leave room for fewer queries at the larger head size.
constexpr int backward_queries(int channels) { return channels == 64 ? 128 : 64; }

/// Which instantiation of a kernel a call takes.
struct Variant {
  DType dtype;
  int channels;  ///< 64 or 128, or on trial 96, 192 or 256. Smaller heads are padded with zeros.
  bool options;  ///< Softcap, ALiBi or dropout, or on trial a bias.
  bool on_trial = false;
};

/// A score is `unit` times an element, which is q·k, or tanh(`squash` · q·k) under a softcap.
struct Units {
  float unit;
  float log2_unit;
  float squash;  ///< 0 without a softcap.
  float factor;  ///< With a bias the unit is 1, and the elements are first multiplied by this.
};

struct ForwardArguments {
  CUtensorMap q_map;
  CUtensorMap k_map;
  CUtensorMap v_map;
  CUtensorMap out_map;
  Call call;
  Units units;
  Schedule schedule;
  View out;  ///< For decoding, float32 [B, H, parts · Lq, Dv]: the parts' sums, not yet normalised.
  View lse;
  Split split;
};

struct BackwardArguments {
  CUtensorMap q_map;
  CUtensorMap k_map;
  CUtensorMap v_map;
  CUtensorMap d_out_map;
  CUtensorMap d_k_map;
  CUtensorMap d_v_map;
  Call call;
  Units units;
  Schedule schedule;
  ConstView out;
  ConstView lse;
  ConstView d_out;
  ConstView d_lse;
  View d_q;
  View d_k;
  View d_v;
  View sink_shares;  ///< Null unless the sinks have a gradient.
  bool deterministic;
};

void launch_forward(Session& session, const Variant& variant, const ForwardArguments& arguments);

void launch_trial(Session& session, const Variant& variant, const ForwardArguments& arguments);

/// Attends to the parts, then joins them into `out` and `arguments.lse`.
void launch_decode(Session& session, const Variant& variant, const ForwardArguments& arguments,
                   const View& out);

void launch_backward(Session& session, const Variant& variant, const BackwardArguments& arguments);

/// A step of `launch_backward`, which amends the `QueryNumbers` of its entries.
void launch_find_peaks(Session& session, const Variant& variant, const BackwardArguments& backward,
                       void* numbers, int64_t entries);

}  // namespace maskfuse::cuda::sm90
