// Draft tokens of speculative decoding, which form a tree after the accepted keys.
#include "core/text.h"
#include "mask/arguments.h"
#include "mask/standing.h"

namespace maskfuse {
namespace {

using Parents = std::vector<std::vector<int64_t>>;

/// Draft n lies in slot origin + n, if that is in first … end − 1. Otherwise it is padding.
struct Drafts {
  Drafts(const Filling& filling, int64_t count) : end(filling.length) {
    const int64_t rows = filling.newest_rows;
    const bool are_newest = count > 0 && (filling.is_packed ? count >= rows : count == rows);
    origin = are_newest ? filling.newest_origin : end - count;
    first = are_newest ? std::min(filling.newest_first, end) : origin;
    if (first < 0) {
      fail("tree: parents has ", count, " drafts, more than the key length ", end,
           "; the keys must include the drafts");
    }
  }

  int64_t origin;
  int64_t first;
  int64_t end;
};

class Tree final : public Rule {
 public:
  explicit Tree(Parents parents) : Rule(tree_traits(parents)), parents_(std::move(parents)) {
    for (const auto& tree : parents_) {
      auto& starts = chain_starts_.emplace_back(tree.size());
      for (int64_t n = 0; n < std::ssize(tree); ++n) {
        if (tree[n] < -1 || tree[n] >= n) {
          fail("tree: parents[", n, "] is ", tree[n],
               "; it must be -1 or an earlier draft's index");
        }
        starts[n] = n > 0 && tree[n] == n - 1 ? starts[n - 1] : n;
      }
    }
  }

  void place(const Frame& frame, Standing& standing) const override {
    const auto& parents = frame.own(parents_);
    const auto [origin, first, end] = Drafts(frame.filling, std::ssize(parents));
    IndexMap positions = IndexMap::shifted(first, 0);
    std::vector<int64_t> depths(parents.size());
    for (int64_t n = first - origin; n < end - origin; ++n) {
      depths[n] = origin + parents[n] < first ? 0 : depths[parents[n]] + 1;
      positions.add(first + depths[n]);
    }
    positions.add(end, frame.keys - end);
    standing.key_positions.propose(std::move(positions));
  }

  void emit(const Slab& slab, RowList& out) const override {
    const auto& parents = slab.own(parents_);
    const auto& starts = slab.own(chain_starts_);
    const auto [origin, first, end] = Drafts(slab.filling, std::ssize(parents));
    std::vector<Span> ancestors;
    for (int64_t row = 0; row < slab.rows; ++row) {
      if (const int64_t slot = slab.place(row); slot >= 0 && slot < end) {
        out.add(slab.clip(0, std::min(slot + 1, first)));
        for (int64_t n = slot - origin; origin + n >= first; n = parents[starts[n]]) {
          ancestors.push_back(slab.clip(std::max(origin + starts[n], first), origin + n + 1));
        }
        for (; !ancestors.empty(); ancestors.pop_back()) out.add(ancestors.back());
      }
      out.end_scattered_row(slab.pool);
    }
  }

  void write(Writer& out) const override { out("tree", parents_); }
  std::string repr() const override { return "tree(" + rows_text(parents_) + ")"; }

 private:
  static Traits tree_traits(const Parents& parents) {
    Traits traits = Traits().by_slot().per_sample(std::ssize(parents));
    traits.places = true;
    return traits.with_pattern(parents.empty() ? 0 : std::ssize(parents[0]) + 4, 1);
  }

  Parents parents_;
  Parents chain_starts_;  // Where the run of consecutive ancestors that ends at each draft begins.
};

}  // namespace

Mask tree(const ConstView& parents) {
  return make_mask<Tree>(integer_rows("tree", "parents", parents));
}

Mask read_tree(Reader& in) { return make_mask<Tree>(in.rows()); }

}  // namespace maskfuse
