#include "backends/cpu/backward/key_sums.h"

#include <numeric>
#include <utility>

namespace maskfuse::cpu {
namespace {

/// A long head is summed in its gradient if that is a plain matrix, which saves fresh memory.
template <class Real>
bool suits_sums(const View& gradient, int width) {
  constexpr int64_t kStaysInCache = 1 << 15;
  const Rows rows = rows_of(gradient, 0, 0, 0, gradient.shape[2]);
  return is_matrix<Real>(rows, width) && rows.stride == rows.channels &&
         rows.count * rows.stride > kStaysInCache;
}

}  // namespace

template <class Real>
KeySums<Real>::Sums::Sums(const View& gradient, int width)
    : gradient(gradient),
      is_in_place(suits_sums<Real>(gradient, width)),
      scratch(is_in_place ? 0 : gradient.shape[2], gradient.shape[3]) {}

template <class Real>
KeySums<Real>::KeySums(const Problem& problem, const Kernels<Real>& kernels,
                       const Gradients& gradients)
    : kernels_(kernels),
      sums_{Sums(gradients.d_k, kernels.width), Sums(gradients.d_v, kernels.width)},
      has_terms_(problem.keys) {}

template <class Real>
void KeySums<Real>::start(int64_t sample, int64_t kv_head) {
  std::ranges::fill(has_terms_, 0);
  for (Sums& sums : sums_) {
    sums.to = rows_of(sums.gradient, sample, kv_head, 0, std::ssize(has_terms_));
    sums.rows = sums.is_in_place ? Matrix<Real>{static_cast<Real*>(sums.to.data), sums.to.stride}
                                 : sums.scratch;
  }
}

template <class Real>
KeyTarget<Real> KeySums<Real>::open(const Indices& keys) {
  uint8_t* const has_terms = has_terms_.data();
  int old = 0;
  keys.for_each_run([&](int, Range run) {
    old += std::accumulate(has_terms + run.begin, has_terms + run.end, 0);
  });
  for (int i = 0; i < keys.count && old < keys.count; ++i) {
    if (std::exchange(has_terms[keys[i]], 1) != 0 || old == 0) continue;
    for (const Sums& sums : sums_) std::fill_n(sums.rows[keys[i]], sums.rows.stride, Real{0});
  }
  return {sums_[0].rows.from(keys.first), sums_[1].rows.from(keys.first), keys.list, old > 0};
}

template <class Real>
void KeySums<Real>::write(Range keys) const {
  const uint8_t* const has_terms = has_terms_.data();
  for (Range run = {keys.begin, keys.begin}; run.end < keys.end; run.begin = run.end) {
    const bool is_summed = has_terms[run.begin] != 0;
    run.end = static_cast<int32_t>(
        std::find(has_terms + run.begin, has_terms + keys.end, is_summed ? 0 : 1) - has_terms);
    for (const Sums& sums : sums_)
      kernels_.narrow(is_summed ? sums.rows.from(run.begin) : Matrix<Real>(), nullptr,
                      sums.to.slice(run));
  }
}

template class KeySums<float>;
template class KeySums<double>;

}  // namespace maskfuse::cpu
