// The mask of a padded batch, carried over to one row of its tokens.
#include "core/text.h"
#include "mask/arguments.h"
#include "mask/standing.h"
#include "maskfuse/pack.h"

namespace maskfuse {
namespace {

constexpr std::string_view kPacked = "packed";

using Places = std::vector<std::vector<int64_t>>;

/// One sample's way through the row. A token's rank counts the sample's kept tokens before it.
struct Path {
  IndexMap slots;              ///< By rank.
  IndexMap places;             ///< By rank: a run for each branch that the sample takes.
  std::vector<int32_t> ranks;  ///< By slot, and one more for the end.
  int64_t end = 0;             ///< The row's size once this sample is in it.

  /// Adds the row's tokens that lie in slots begin … stop − 1.
  void add(int32_t begin, int32_t stop, RowList& out) const {
    places.for_each_run(
        ranks[begin], ranks[stop] - ranks[begin], [&](int64_t, int64_t count, int64_t place) {
          out.add({static_cast<int32_t>(place), static_cast<int32_t>(place + count)});
        });
  }
};

std::vector<Path> paths_of(const Places& rows) {
  std::vector<Path> paths;
  int64_t size = 0;
  for (const auto& row : rows) {
    if (row.size() != rows[0].size()) fail(kPacked, ": the rows of places differ in length");
    Path& path = paths.emplace_back();
    int64_t last = -1;
    for (int64_t slot = 0; slot < std::ssize(row); ++slot) {
      path.ranks.push_back(static_cast<int32_t>(path.slots.size()));
      if (row[slot] == -1) continue;
      if (row[slot] <= last || row[slot] > size) {
        fail(kPacked, ": places holds ", row[slot], " after ", last, "; each must be -1, or rise ",
             "along its sample without leaving a gap in the row, as those of `pack` do");
      }
      last = row[slot];
      size = std::max(size, last + 1);
      check_length(kPacked, "the row's length", size);
      path.slots.add(slot);
      path.places.add(last);
    }
    path.ranks.push_back(static_cast<int32_t>(path.slots.size()));
    path.end = size;
  }
  return paths;
}

class Packed final : public Rule {
 public:
  Packed(const Mask& padded, std::vector<Path> paths)
      : Rule(row_traits(padded, paths), {padded}),
        paths_(std::move(paths)),
        length_(paths_.empty() ? 0 : std::ssize(paths_[0].ranks) - 1) {
    check_fits(kPacked, padded, {std::ssize(paths_), traits().heads, length_, length_});
  }

  void place(const Frame& /*frame*/, Standing& standing) const override {
    IndexMap positions;
    for (const Path& path : paths_) {
      const int64_t added = path.end - positions.size();
      positions.add(path.slots.size() - added, added);
    }
    standing.key_positions.propose(std::move(positions));
  }

  void emit(const Slab& slab, RowList& out) const override {
    for (int64_t row = 0; row < slab.rows;) {
      const int64_t token = slab.place(row);
      const auto path = std::ranges::upper_bound(paths_, token, {}, &Path::end);
      if (token < 0 || path == paths_.end()) {
        out.end_row();
        ++row;
        continue;
      }
      const int64_t count = std::min(path->end - token, slab.rows - row);
      emit_ranks(path - paths_.begin(), path->slots.size() - (path->end - token), count, slab, out);
      row += count;
    }
  }

  void write(Writer& out) const override {
    out("packed", operand(), std::ssize(paths_));
    for (const Path& path : paths_) {
      std::vector<int64_t> row(length_, -1);
      for (int64_t slot = 0; slot < length_; ++slot) {
        path.places.for_each_run(path.ranks[slot], path.ranks[slot + 1] - path.ranks[slot],
                                 [&](int64_t, int64_t, int64_t place) { row[slot] = place; });
      }
      out(row);
    }
  }

  std::string repr() const override {
    return concat("pack(<", paths_.size(), "x", length_, ">).carry(", operand().repr(), ")");
  }

 private:
  static Traits row_traits(const Mask& padded, const std::vector<Path>& paths) {
    const Traits& inner = padded.rule().traits();
    Traits traits = Traits().by_slot().with_keys(paths.empty() ? 0 : paths.back().end);
    traits.heads = inner.heads;
    traits.by_head = inner.by_head;
    traits.is_live = inner.is_live;
    traits.places = true;
    traits.depth = inner.depth + 1;
    traits.terms = inner.terms + 1;
    return traits;
  }

  void emit_ranks(int64_t sample, int64_t first, int64_t count, const Slab& slab,
                  RowList& out) const {
    const Path& path = paths_[sample];
    const Frame frame(sample, length_, length_);
    const Standing standing(operand().rule(), frame);
    BitPool pool;
    RowList rows;
    path.slots.for_each_run(first, count, [&](int64_t, int64_t slots, int64_t slot) {
      standing.emit({frame, slab.head, slot, slots, 0, pool, nullptr}, rows);
    });
    for (int64_t row = 0; row < rows.size(); ++row) {
      if (rows.repeats(row)) {
        out.repeat_row();
        continue;
      }
      for (const Span& span : rows[row]) {
        for_each_interval(span, pool.words().data(),
                          [&](int32_t begin, int32_t end) { path.add(begin, end, out); });
      }
      out.end_scattered_row(slab.pool);
    }
  }

  std::vector<Path> paths_;
  int64_t length_;
};

}  // namespace

Mask packed(const Mask& padded, const ConstView& places) {
  return make_mask<Packed>(padded, paths_of(integer_rows(kPacked, "places", places)));
}

Mask read_packed(Reader& in) {
  const Mask padded = in.mask();
  return make_mask<Packed>(padded, paths_of(in.rows()));
}

}  // namespace maskfuse
