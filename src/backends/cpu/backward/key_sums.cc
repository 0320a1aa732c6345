#include "backends/cpu/backward/key_sums.h"

namespace maskfuse::cpu {

KeySums::Target KeySums::open(const Indices& keys) {
  const Range extent = keys.extent();
  if (touched_.size() == 0) touched_ = {extent.begin, extent.begin};
  const bool add =
      keys.list != nullptr || (extent.begin < touched_.end && touched_.begin < extent.end);
  // A run of keys that are all new needs no zeros, but any gap up to it does.
  const Range below = {add ? extent.begin : extent.end, touched_.begin};
  const Range above = {touched_.end, add ? extent.end : extent.begin};
  for (const Range fresh : {below, above}) {
    if (fresh.size() <= 0) continue;
    std::fill(d_k(fresh.begin).data, d_k(fresh.end).data, 0.0F);
    std::fill(d_v(fresh.begin).data, d_v(fresh.end).data, 0.0F);
  }
  touched_ = {std::min(touched_.begin, extent.begin), std::max(touched_.end, extent.end)};
  if (keys.list == nullptr) return {d_k(keys.first), d_v(keys.first), nullptr, add};
  for (int i = 0; i < keys.count; ++i) list_[i] = keys.list[i] - keys_.begin;
  return {d_k_, d_v_, list_.data(), add};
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
