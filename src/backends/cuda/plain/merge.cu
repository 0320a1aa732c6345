#include "backends/cuda/plain/patch.cuh"
#include "backends/cuda/plain/plain.h"

namespace maskfuse::cuda::plain {
namespace {

/// As many parts as one launch can be told about.
struct Parts {
  static constexpr int kCapacity = 16;
  ConstView outs[kCapacity];
  ConstView lses[kCapacity];
  int count = 0;
};

template <class Real>
__global__ void merge_row(const __grid_constant__ Parts parts, View out, View lse) {
  const auto [sample, head, query] = row_at(warp_number(), out.shape);
  if (sample >= out.shape[0]) return;
  const Real own =
      lane() < parts.count ? get<Real>(parts.lses[lane()], sample, head, query) : -kInfinity<Real>;
  const Real peak = max(max_across<kWarpSize>(own), std::numeric_limits<Real>::lowest());
  const Real total = sum_across<kWarpSize>(exp(own - peak));

  for (int channel = lane(); channel < out.shape[3]; channel += kWarpSize) {
    Real sum = 0;
    for (int part = 0; part < parts.count; ++part) {
      const Real part_lse = get<Real>(parts.lses[part], sample, head, query);
      if (part_lse == -kInfinity<Real>) continue;
      sum +=
          exp(part_lse - peak) / total * get<Real>(parts.outs[part], sample, head, query, channel);
    }
    put(sum, out, sample, head, query, channel);
  }
  if (lane() == 0) put(peak + log(total), lse, sample, head, query);
}

}  // namespace

void merge(Session& session, std::span<const ConstView> outs, std::span<const ConstView> lses,
           const View& out, const View& lse) {
  const int64_t rows = row_count(out.shape);
  with_real(out.dtype, [&]<class Real>(Real) {
    Parts parts;
    for (size_t part = 0; part < outs.size(); ++part) {
      if (parts.count == Parts::kCapacity) {  // Joins those so far into one, in the wide dtype.
        const auto [batch, heads, queries, channels] = out.shape;
        const View joined =
            view(session.scratch<Real>(rows * channels), {batch, heads, queries, channels});
        const View joined_lse = view(session.scratch<Real>(rows), {batch, heads, queries});
        launch(session, merge_row<Real>, warps(rows), parts, joined, joined_lse);
        parts = {{joined}, {joined_lse}, 1};
      }
      parts.outs[parts.count] = outs[part];
      parts.lses[parts.count++] = lses[part];
    }
    launch(session, merge_row<Real>, warps(rows), parts, out, lse);
  });
}

}  // namespace maskfuse::cuda::plain
