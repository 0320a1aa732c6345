#include "backends/cpu/backward/key_terms.h"

#include <utility>

namespace maskfuse::cpu {

template <class Real>
void KeyTerms<Real>::start(KeySums<Real>& sums, Relay& relay, int64_t step, const TileList& tiles) {
  sums_ = &sums;
  relay_ = &relay;
  step_ = step;
  tiles_ = &tiles;
  waiting_ = rows_ = {};
  lowest_.assign(tiles.size() + 1, Relay::kFinished);
  for (int t = tiles.size(); t-- > 0;) lowest_[t] = std::min(lowest_[t + 1], tiles[t].keys[0]);
  relay.pass(step, lowest_[0]);
}

template <class Real>
KeyTarget<Real> KeyTerms<Real>::open() {
  const Indices keys = (*tiles_)[waiting_.end].keys;
  add_backlog(rows_.end + keys.count > kBacklogKeys);
  if (rows_.size() == 0 && relay_->is_clear(step_, end_of(waiting_.end))) return sums_->open(keys);
  if (d_k_.stride == 0) {
    d_k_ = Scratch<Real>(kBacklogKeys, problem_.head_size);
    d_v_ = Scratch<Real>(kBacklogKeys, problem_.value_size);
  }
  const int first = std::exchange(rows_.end, rows_.end + keys.count);
  return {d_k_.from(first), d_v_.from(first)};
}

template <class Real>
void KeyTerms<Real>::close() {
  ++waiting_.end;
  if (rows_.size() == 0) advance();
}

template <class Real>
void KeyTerms<Real>::advance() {
  relay_->pass(step_, lowest_[++waiting_.begin]);
}

template <class Real>
void KeyTerms<Real>::add_backlog(bool waits) {
  for (; waiting_.size() > 0; advance()) {
    if (waits) relay_->wait_until_clear(step_, end_of(waiting_.begin));
    if (!relay_->is_clear(step_, end_of(waiting_.begin))) return;
    const Indices keys = (*tiles_)[waiting_.begin].keys;
    const KeyTarget<Real> target = sums_->open(keys);
    for (int i = 0; i < keys.count; ++i, ++rows_.begin) {
      const auto add = [&](Matrix<Real> sums, const Real* terms, int64_t channels) {
        Real* const sum = sums[keys[i] - keys.first];
        if (target.add) return kernels_.blend(sum, 1, terms, 1, static_cast<int>(channels));
        std::copy_n(terms, round_up<int64_t>(channels, kernels_.width), sum);
      };
      add(target.d_k, d_k_[rows_.begin], problem_.head_size);
      add(target.d_v, d_v_[rows_.begin], problem_.value_size);
    }
  }
  rows_ = {};
}

template class KeyTerms<float>;
template class KeyTerms<double>;

}  // namespace maskfuse::cpu
