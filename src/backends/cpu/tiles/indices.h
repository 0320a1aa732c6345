#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/cpu/matrix.h"

namespace maskfuse::cpu {

/// Some queries or keys: consecutive ones from `first`, or else those in a list.
struct Indices {
  int32_t first = 0;
  int count = 0;
  const int64_t* list = nullptr;

  int32_t operator[](int i) const {
    return list == nullptr ? first + i : static_cast<int32_t>(list[i]);
  }

  Indices slice(Range range) const {
    if (list == nullptr) return {first + range.begin, range.size()};
    return {0, range.size(), list + range.begin};
  }

  /// Calls visit(where the run starts among these, its indices) for each consecutive run.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    if (list == nullptr) return visit(0, Range{first, first + count});
    for (int begin = 0, end = 1; begin < count; begin = end++) {
      while (end < count && list[end] == list[end - 1] + 1) ++end;
      visit(begin, Range{(*this)[begin], (*this)[end - 1] + 1});
    }
  }

  /// The rest need the indices in ascending order, and at least one.
  Range extent() const { return {(*this)[0], (*this)[count - 1] + 1}; }

  int count_below(int32_t index) const {
    if (list == nullptr) return std::clamp(index - first, 0, count);
    return static_cast<int>(std::lower_bound(list, list + count, index) - list);
  }
};

template <class Void>
BasicRows<Void> rows_of(const BasicView<Void>& array, int64_t sample, int64_t head,
                        const Indices& indices) {
  BasicRows<Void> rows = rows_of(array, sample, head, indices.first, indices.count);
  rows.list = indices.list;
  return rows;
}

}  // namespace maskfuse::cpu
