#include "backends/cpu/key_reader.h"

namespace maskfuse::cpu {
namespace {

template <class Real>
int32_t ring_capacity(const Problem& problem, const ConstView& array) {
  constexpr int64_t kLeastUses = 8;
  constexpr int64_t kMostBytes = int64_t{8} << 20;
  const int64_t channels = array.shape[3];
  const bool is_ideal = array.dtype == kDTypeOf<Real> && array.strides[3] == 1 &&
                        array.strides[2] == channels &&
                        problem.store.kind != KeyStore::Kind::kPaged;
  // The blocks that read a key, were the rows of the mask spread evenly over the keys.
  const int64_t uses = problem.group() * problem.queries * problem.plan->mean_row() /
                       (std::max<int64_t>(problem.keys, 1) * kBlockLanes);
  const int64_t reach = problem.plan->widest_row() * (problem.plan->query_order().empty() ? 1 : 2);
  const auto capacity = static_cast<int64_t>(std::bit_ceil<uint64_t>(
      std::clamp<int64_t>(problem.keys, kKeyGroup, reach + 2 * kBlockLanes)));
  const bool fits = capacity * padded(channels) * int64_t{sizeof(Real)} <= kMostBytes;
  return !is_ideal && channels > 0 && uses >= kLeastUses && fits ? static_cast<int32_t>(capacity)
                                                                 : 0;
}

}  // namespace

template <class Real>
KeyReader<Real>::KeyReader(const Problem& problem, const ConstView& array,
                           const Kernels<Real>& kernels, bool takes_reals)
    : problem_(problem),
      array_(array),
      kernels_(kernels),
      capacity_(takes_reals ? ring_capacity<Real>(problem, array) : 0),
      ring_(capacity_, array.shape[3]),
      groups_(capacity_ / kKeyGroup) {}

template <class Real>
ConstRows KeyReader<Real>::in_place(const Block& block, const Indices& keys, List& list) const {
  const KeyStore& store = problem_.store;
  const KeyPlace first = store.place(block.sample, keys.first);
  const bool is_in_one_slab = store.kind != KeyStore::Kind::kPaged ||
                              (keys.list == nullptr && first.row + keys.count <= store.slab_rows);
  if (is_in_one_slab) {
    ConstRows rows = rows_of(array_, first.slab, block.kv_head, first.row, keys.count);
    rows.list = keys.list;
    rows.channels *= block.kv_heads;
    return rows;
  }
  const int64_t step = array_.strides[2];
  for (int i = 0; i < keys.count;) {
    const int64_t key = keys[i];
    const KeyPlace place = store.place(block.sample, key);
    const int64_t page_end = key - place.row + store.slab_rows;
    int64_t offset = place.slab * array_.strides[0] + place.row * step;
    if (keys.list != nullptr) {
      for (; i < keys.count && keys[i] < page_end; ++i) list[i] = offset + (keys[i] - key) * step;
      continue;
    }
    const auto end = static_cast<int>(std::min<int64_t>(keys.count, i + page_end - key));
    for (; i < end; ++i, offset += step) list[i] = offset;
  }
  ConstRows rows = rows_of(array_, 0, block.kv_head, 0, keys.count);
  rows.channels *= block.kv_heads;
  rows.stride = 1;
  rows.list = list.data();
  return rows;
}

template <class Real>
ConstRows KeyReader<Real>::in_ring(const Indices& keys, List& list) const {
  const auto channels = static_cast<int>(array_.shape[3]);
  if (keys.list == nullptr && slot(keys.first) + keys.count <= capacity_)
    return rows_of(ring_.from(slot(keys.first)), keys.count, channels);
  for (int i = 0; i < keys.count; ++i) list[i] = slot(keys[i]);
  ConstRows rows = rows_of(ring_, keys.count, channels);
  rows.list = list.data();
  return rows;
}

template <class Real>
bool KeyReader<Real>::holds(const Block& block, int32_t key) const {
  const Group& group = groups_[slot(key) / kKeyGroup];
  return group.label == label(block, key) && has_lane(group.keys, key % kKeyGroup);
}

template <class Real>
ConstRows KeyReader<Real>::source(const Block& block, const Indices& keys) {
  const bool is_held =
      fits_ring(keys) && holds(block, keys[0]) && holds(block, keys[keys.count - 1]);
  return is_held ? in_ring(keys, source_list_) : in_place(block, keys, source_list_);
}

/// The keys lie in one group.
template <class Real>
void KeyReader<Real>::fill(const Block& block, Range keys) {
  Group& group = groups_[slot(keys.begin) / kKeyGroup];
  if (group.label != label(block, keys.begin)) group = {label(block, keys.begin)};
  const Word wanted = ((Word{1} << keys.size()) - 1) << keys.begin % kKeyGroup;
  if ((group.keys & wanted) == wanted) return;
  group.keys |= wanted;
  kernels_.widen(in_place(block, {keys.begin, keys.size()}, read_list_),
                 ring_.from(slot(keys.begin)));
}

template <class Real>
ConstRows KeyReader<Real>::read_copy(const Block& block, const Indices& keys) {
  keys.for_each_run([&](int, Range run) {
    for (int32_t end = 0; run.begin < run.end; run.begin = end) {
      end = std::min(round_up(run.begin + 1, kKeyGroup), run.end);
      fill(block, {run.begin, end});
    }
  });
  return in_ring(keys, read_list_);
}

template class KeyReader<float>;
template class KeyReader<double>;

}  // namespace maskfuse::cpu
