// Packed rows, in which each token sees only its own document.
#include <numeric>

#include "core/text.h"
#include "mask/arguments.h"
#include "mask/table.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

/// Consecutive tokens of one document. A document given by ids may have several.
struct Stretch {
  int32_t begin;
  int32_t end;
  int64_t document;
};
using Stretches = std::vector<Stretch>;  // In order of position.

class Documents final : public Rule {
 public:
  Documents(std::vector<Stretches> samples, std::optional<int64_t> keys, std::string text)
      : Rule(document_traits(samples, keys)), samples_(std::move(samples)), text_(std::move(text)) {
    for (Stretches& stretches : samples_) tabulate(stretches);
  }

  void emit(const Slab& slab, RowList& out) const override {
    const Stretches& stretches = slab.own(samples_);
    auto stretch = first_stretch(slab);
    for (int64_t row = 0; row < slab.rows; ++row) {
      const int64_t p = slab.place(row);
      if (stretch != stretches.end() && p >= stretch->end) ++stretch;
      if (stretch == stretches.end() || p < stretch->begin) {
        out.end_row();
      } else if (row > 0 && p > stretch->begin) {
        out.repeat_row();
      } else {
        table_.emit_row(stretch->document, slab, out);
      }
    }
  }

  bool outline(const Slab& slab, Bands& out) const override {
    const Stretches& stretches = slab.own(samples_);
    for (auto stretch = first_stretch(slab);
         stretch != stretches.end() && stretch->begin < slab.place(slab.rows); ++stretch) {
      for (const Span& keys : table_.rows[stretch->document]) {
        if (!keys.solid() || table_.rows[stretch->document].size() > kMaxLayers) return false;
        out.add(slab, stretch->begin - slab.offset, stretch->end - slab.offset, keys);
      }
    }
    return true;
  }

  void write(Writer& out) const override {
    out("documents", text_, traits().keys.value_or(-1), std::ssize(samples_));
    for (const Stretches& stretches : samples_) {
      out(std::ssize(stretches));
      for (const Stretch& stretch : stretches) out(stretch.begin, stretch.end, stretch.document);
    }
  }

  std::string repr() const override { return text_; }

 private:
  static Traits document_traits(const std::vector<Stretches>& samples,
                                std::optional<int64_t> keys) {
    Traits traits = Traits().by_slot().per_sample(std::ssize(samples));
    traits.keys = keys;
    for (const Stretches& stretches : samples) {
      if (!stretches.empty())
        traits.filled_keys = std::max<int64_t>(traits.filled_keys, stretches.back().end);
    }
    return traits;
  }

  Stretches::const_iterator first_stretch(const Slab& slab) const {
    const Stretches& stretches = slab.own(samples_);
    if (!stretches.empty()) check_documents_fit("key", stretches.back().end, slab.keys);
    return std::ranges::upper_bound(stretches, slab.place(0), {}, &Stretch::end);
  }

  /// Gives each document a row of the table, and renames the document to that row.
  void tabulate(Stretches& stretches) {
    std::ranges::stable_sort(stretches, {}, &Stretch::document);
    for (size_t i = 0; i < stretches.size(); ++i) {
      const bool last =
          i + 1 == stretches.size() || stretches[i + 1].document != stretches[i].document;
      table_.rows.add({stretches[i].begin, stretches[i].end});
      stretches[i].document = table_.rows.size();
      if (last) table_.rows.end_scattered_row(table_.pool);
    }
    std::ranges::sort(stretches, {}, &Stretch::begin);
  }

  std::vector<Stretches> samples_;
  Table table_;
  std::string text_;
};

/// `document_of(row, j)` names token j's document, or is negative.
template <class DocumentOf>
Mask from_tokens(std::string_view name, const ConstView& array, const DocumentOf& document_of) {
  std::vector<Stretches> samples;
  for (const auto& row : integer_rows("documents", name, array)) {
    Stretches& stretches = samples.emplace_back();
    for (int32_t j = 0; j < std::ssize(row); ++j) {
      const int64_t document = document_of(row, j);
      if (document < 0) continue;
      if (stretches.empty() || stretches.back().end != j || stretches.back().document != document) {
        stretches.push_back({j, j, document});
      }
      ++stretches.back().end;
    }
  }
  return make_mask<Documents>(std::move(samples), array.shape[array.rank - 1],
                              concat("documents(", name, "=", array_text(array), ")"));
}

}  // namespace

Mask documents(const ConstView& ids) {
  return from_tokens("ids", ids, [](const auto& row, int32_t j) { return row[j]; });
}

Mask documents_from_position_ids(const ConstView& position_ids) {
  int64_t start = 0;
  return from_tokens("position_ids", position_ids, [&](const auto& row, int32_t j) -> int64_t {
    if (row[j] < 0) return -1;
    if (j == 0 || row[j] - 1 != row[j - 1]) start = j;
    return start;
  });
}

Mask documents_from_lengths(const std::vector<std::vector<int64_t>>& lengths) {
  std::vector<Stretches> samples;
  for (const auto& row : lengths) {
    check_lengths("documents", "lengths", row);
    check_length("documents", "the sum of lengths", std::reduce(row.begin(), row.end()));
    Stretches& stretches = samples.emplace_back();
    int32_t at = 0;
    for (const int64_t length : row) {
      if (length > 0) stretches.push_back({at, at + static_cast<int32_t>(length), at});
      at += static_cast<int32_t>(length);
    }
  }
  return make_mask<Documents>(std::move(samples), std::nullopt,
                              "documents(lengths=" + rows_text(lengths) + ")");
}

Mask documents_from_cu_seqlens(const std::vector<std::vector<int64_t>>& cu_seqlens) {
  return documents_from_lengths(lengths_between("cu_seqlens", cu_seqlens));
}

Mask read_documents(Reader& in) {
  std::string text = in.text();
  const int64_t keys = in.number(-1, kMaxLength);
  std::vector<Stretches> samples = in.list([](Reader& row) {
    int32_t end = 0;
    return row.list([&](Reader& stretch) -> Stretch {
      const auto begin = static_cast<int32_t>(stretch.number(end, kMaxLength));
      end = static_cast<int32_t>(stretch.number(begin + 1, kMaxLength));
      return {begin, end, stretch.number()};
    });
  });
  return make_mask<Documents>(std::move(samples), keys < 0 ? std::nullopt : std::optional(keys),
                              std::move(text));
}

}  // namespace maskfuse
