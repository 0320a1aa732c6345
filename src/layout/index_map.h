#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace maskfuse {

/// Gives each of the indices 0 … size − 1 a number, such as its position, and any other itself.
/// It is stored as runs of consecutive numbers, which real maps have few of.
class IndexMap {
 public:
  struct Run {
    int32_t first;
    int32_t count;
    int32_t value;  ///< That of index `first`.

    bool operator==(const Run&) const = default;
  };

  /// Indices 0 … size − 1 go to first_value and on.
  static IndexMap shifted(int64_t size, int64_t first_value) {
    IndexMap map;
    map.add(first_value, size);
    return map;
  }

  /// The next `count` indices go to `value` and on.
  void add(int64_t value, int64_t count = 1) {
    if (count <= 0) return;
    if (runs_.empty() || runs_.back().value + runs_.back().count != value) {
      runs_.push_back({static_cast<int32_t>(size()), 0, static_cast<int32_t>(value)});
    }
    runs_.back().count += static_cast<int32_t>(count);
  }

  int64_t size() const { return runs_.empty() ? 0 : runs_.back().first + runs_.back().count; }
  std::span<const Run> runs() const { return runs_; }

  /// Cuts `count` indices from `first` on into runs, and calls visit(first, count, value) for each.
  template <class Visit>
  void for_each_run(int64_t first, int64_t count, const Visit& visit) const {
    const int64_t end = first + count;
    auto run =
        std::ranges::upper_bound(runs_, first, {}, [](const Run& r) { return r.first + r.count; });
    while (first < end) {
      int64_t stop = end;
      int64_t value = first;
      if (run != runs_.end() && first < 0) {
        stop = std::min<int64_t>(end, 0);
      } else if (run != runs_.end()) {
        stop = std::min<int64_t>(end, run->first + run->count);
        value += run->value - run->first;
        ++run;
      }
      visit(first, stop - first, value);
      first = stop;
    }
  }

  /// Index i goes to next(this(i)).
  IndexMap then(const IndexMap& next) const {
    IndexMap both;
    for (const Run& run : runs_) {
      next.for_each_run(run.value, run.count,
                        [&](int64_t, int64_t count, int64_t value) { both.add(value, count); });
    }
    return both;
  }

  bool operator==(const IndexMap&) const = default;

 private:
  std::vector<Run> runs_;
};

}  // namespace maskfuse
