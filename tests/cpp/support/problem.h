#pragma once

#include <vector>

#include "maskfuse/attention.h"
#include "support/array.h"
#include "support/mask_cases.h"

namespace maskfuse::testing {

inline constexpr int64_t kBatch = 2;
inline constexpr int64_t kHeads = 2;

struct Sizes {
  int64_t queries;
  int64_t keys;
  int64_t head_size;
  int64_t value_size;
  int64_t kv_heads = kHeads;
};

/// Row-major values of everything that forward and backward write.
struct Results {
  std::vector<double> out, lse, d_q, d_k, d_v;

  bool operator==(const Results&) const = default;
};

/// Seeded inputs of one attention call.
struct Problem {
  Problem(const Sizes& sizes, DType dtype, Layout layout = Layout::kRowMajor);

  /// Through maskfuse, writing results in the inputs' layout.
  Results run(const Mask& mask, const Options& options = {}) const;

  /// By the plain formula in float64, with a bias [Lq, Lk] if given.
  Results expected(const MaskCase& mask, const Array* bias = nullptr) const;

  Sizes sizes;
  Layout layout;
  Array q, k, v, d_out;
};

}  // namespace maskfuse::testing
