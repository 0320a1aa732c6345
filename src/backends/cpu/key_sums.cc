#include "backends/cpu/key_sums.h"

namespace maskfuse::cpu {

bool KeySums::open(Range keys) {
  if (touched_.size() == 0) touched_ = {keys.begin, keys.begin};
  const bool overlaps = keys.begin < touched_.end && touched_.begin < keys.end;
  // Keys that are all new need no zeros, but any gap up to them does.
  const Range below = {overlaps ? keys.begin : keys.end, touched_.begin};
  const Range above = {touched_.end, overlaps ? keys.end : keys.begin};
  for (const Range fresh : {below, above}) {
    if (fresh.size() <= 0) continue;
    std::fill(d_k(fresh.begin).data, d_k(fresh.end).data, 0.0F);
    std::fill(d_v(fresh.begin).data, d_v(fresh.end).data, 0.0F);
  }
  touched_ = {std::min(touched_.begin, keys.begin), std::max(touched_.end, keys.end)};
  return overlaps;
}

void KeySums::write(const Kernels& kernels, int64_t sample, int64_t kv_head,
                    const Gradients& gradients) const {
  const Range used = touched_.size() > 0 ? touched_ : Range{keys_.begin, keys_.begin};
  for (const auto& [sums, to] :
       {std::pair(d_k(used.begin), &gradients.d_k), std::pair(d_v(used.begin), &gradients.d_v)}) {
    const auto rows = [&](int32_t begin, int32_t end) {
      return rows_of(*to, sample, kv_head, begin, end - begin);
    };
    kernels.narrow({}, nullptr, rows(keys_.begin, used.begin));
    kernels.narrow(sums, nullptr, rows(used.begin, used.end));
    kernels.narrow({}, nullptr, rows(used.end, keys_.end));
  }
}

}  // namespace maskfuse::cpu
