// Draft tokens of speculative decoding, which form a tree after the accepted keys.
#include "core/text.h"
#include "mask/arguments.h"
#include "mask/rule.h"

namespace maskfuse {
namespace {

class Tree final : public Rule {
 public:
  Tree(std::vector<std::vector<int64_t>> parents, std::string text)
      : Rule(Traits().positional().per_sample(std::ssize(parents))),
        parents_(std::move(parents)),
        text_(std::move(text)) {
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

  void emit(const Slab& slab, RowList& out) const override {
    const auto& parents = slab.own(parents_);
    const auto& starts = slab.own(chain_starts_);
    const int64_t keys = slab.keys - slab.unused;
    const int64_t accepted = keys - std::ssize(parents);
    if (accepted < 0) {
      fail("tree: parents has ", parents.size(), " drafts, more than the key length ", keys,
           "; the keys must include the drafts");
    }
    std::vector<Span> ancestors;
    for (int64_t row = 0; row < slab.rows; ++row) {
      if (const int64_t p = slab.position(row); p >= 0 && p < keys) {
        out.add(slab.clip(0, std::min(p + 1, accepted)));
        for (int64_t n = p - accepted; n >= 0; n = parents[starts[n]]) {
          ancestors.push_back(slab.clip(accepted + starts[n], accepted + n + 1));
        }
        for (; !ancestors.empty(); ancestors.pop_back()) out.add(ancestors.back());
      }
      out.end_scattered_row(slab.pool);
    }
  }

  std::string repr() const override { return text_; }

 private:
  std::vector<std::vector<int64_t>> parents_;
  // Where the run of consecutive ancestors that ends at each draft begins.
  std::vector<std::vector<int64_t>> chain_starts_;
  std::string text_;
};

}  // namespace

Mask tree(const ConstView& parents) {
  auto rows = integer_rows("tree", "parents", parents);
  const std::string text = parents.rank == 1 ? list_text(rows[0]) : array_text(parents);
  return make_mask<Tree>(std::move(rows), "tree(" + text + ")");
}

}  // namespace maskfuse
