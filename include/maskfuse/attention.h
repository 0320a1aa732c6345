// Attention that works only where the mask lets it look.
//
// q is [B, H, Lq, D], k is [B, Hkv, Lk, D] and v is [B, Hkv, Lk, Dv], where Hkv divides H. They
// share a floating dtype. The "wide" dtype is float64 for float64 inputs, and float32 otherwise.
// Results must not overlap each other or the inputs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "maskfuse/cuda.h"
#include "maskfuse/mask.h"
#include "maskfuse/view.h"

namespace maskfuse {

/// Where keys and values lie, if k and v are not [B, Hkv, Lk, ·]. They are read in place, and give
/// the bits that such arrays would. Tables are int32 or int64, on q's device. Only keys that the
/// mask shows need exist, so the entry of any other page may hold anything.
struct KeyLayout {
  std::optional<int64_t> length;  ///< Lk, if it is less than there is room for.

  /// [B, N], for k and v of shape [pages, Hkv, P, ·]: key j is row j % P of page pages[b, j / P].
  /// P is a multiple of 16, unless N is 1.
  std::optional<ConstView> pages;

  /// [B], for k and v of shape [1, Hkv, rows, ·]: key j is row starts[b] + j.
  std::optional<ConstView> starts;
};

/// A score is softcap · tanh(scale · q·k / softcap) + bias − alibi[h] · |p − j|.
struct Options {
  std::optional<double> scale;     ///< 1 / sqrt(D) by default.
  std::optional<ConstView> bias;   ///< Broadcasts to [B, H, Lq, Lk]. −inf hides.
  std::optional<double> softcap;   ///< Positive.
  std::optional<ConstView> sinks;  ///< [H]: an extra logit that has no value.
  std::optional<ConstView> alibi;  ///< [H]: slopes.
  double dropout = 0.0;            ///< The chance that a weight is dropped.
  std::optional<uint64_t> seed;    ///< Needed with dropout. Backward takes the forward's.
  int threads = 0;                 ///< 0 means `get_num_threads()`.
  cuda::Context cuda;              ///< The stream and allocator, for arrays on a GPU.
  KeyLayout layout;                ///< For paged or packed keys.
};

/// Writes `out` [B, H, Lq, Dv] and, if given, the log-sum-exp `lse` [B, H, Lq] in the wide dtype.
void attention(const ConstView& q, const ConstView& k, const ConstView& v, const Mask& mask,
               const View& out, const Options& options = {},
               const std::optional<View>& lse = std::nullopt);

/// What the forward call wrote, and the gradients of the loss with respect to it.
struct Upstream {
  ConstView out;
  ConstView lse;
  ConstView d_out;
  std::optional<ConstView> d_lse;
};

/// Each has the shape of its input, and is overwritten: d_k and d_v are [B, Hkv, Lk, ·] under any
/// `KeyLayout`. The last two have the wide dtype.
struct Gradients {
  View d_q;
  View d_k;
  View d_v;
  std::optional<View> d_bias;
  std::optional<View> d_sinks;
};

void attention_backward(const ConstView& q, const ConstView& k, const ConstView& v,
                        const Mask& mask, const Upstream& upstream, const Gradients& gradients,
                        const Options& options = {});

/// Writes the weights [B, H, Lq, Lk] that `attention` gives the values, after any dropout.
void attention_weights(const ConstView& q, const ConstView& k, const Mask& mask,
                       const View& weights, const Options& options = {});

/// Joins the results of attention over disjoint sets of keys.
void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse, const cuda::Context& context = {});

struct PassedOver {
  std::string kernel;
  std::string reason;
};

/// What `attention` would do with the same arguments.
struct Explanation {
  std::string kernel;
  std::string method;                   ///< A few words on how it goes about this call.
  std::vector<PassedOver> passed_over;  ///< The faster kernels, and why each does not suit.
  int64_t visible_pairs = 0;
  int64_t computed_pairs = 0;  ///< The visible ones, and the hidden ones in their tiles.
};

/// Plans the mask, and computes no attention.
Explanation explain(const ConstView& q, const ConstView& k, const ConstView& v, const Mask& mask,
                    const Options& options = {});

}  // namespace maskfuse
