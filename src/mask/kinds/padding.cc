// Masks that hide the padding of each sample: its keys, its queries, or both.
#include "core/text.h"
#include "mask/arguments.h"
#include "mask/scan.h"

namespace maskfuse {
namespace {

/// The real tokens of each sample, given by lengths or by a keep array.
class RealTokens {
 public:
  RealTokens(PerSample lengths, Side side) : lengths_(std::move(lengths)), side_(side) {
    check_lengths("padding", "lengths", lengths_);
  }

  RealTokens(const ConstView& keep, Side side) : side_(side), text_(array_text(keep)) {
    const ConstView rows = per_sample_rows("padding", "keep", keep);
    ConstView axes = rows;
    axes.shape = {rows.shape[0], 1, 1, rows.shape[1]};
    axes.strides = {rows.strides[0], 0, 0, rows.strides[1]};
    keep_ = scan("padding(keep=...)", axes, Encoding::kZeroOrOne, true);
    width_ = rows.shape[1];
  }

  explicit RealTokens(Reader& in) : side_(in.flag() ? Side::kLeft : Side::kRight) {
    if (in.flag()) {
      text_ = in.text();
      width_ = in.length();
      keep_ = Table::read(in, *width_, true);
    } else {
      lengths_ = in.numbers();
      check_lengths("padding", "lengths", lengths_);
    }
  }

  void write(Writer& out) const {
    out(side_ == Side::kLeft, width_.has_value());
    if (!width_) return out(lengths_);
    out(text_, *width_);
    keep_.write(out);
  }

  int64_t samples() const { return width_ ? keep_.rows.size() : std::ssize(lengths_); }
  std::optional<int64_t> width() const { return width_; }
  int64_t most() const { return longest(lengths_); }
  Side side() const { return side_; }

  /// Whether a token of the slab's sample is real, where it fills `used` of `total` slots.
  bool contains(const Slab& slab, int64_t total, int64_t used, int64_t index) const {
    if (index < 0 || index >= total) return false;
    if (width_) return keep_.contains(row(slab), static_cast<int32_t>(index));
    const Span span = interval(slab, total, used);
    return index >= span.begin && index < span.end;
  }

  void emit_keys(const Slab& slab, RowList& out) const {
    if (width_) return keep_.emit_row(row(slab), slab, out);
    out.add(interval(slab, slab.keys, slab.filling.length));
    out.end_row();
  }

  /// The same tokens, if they lie in one piece.
  std::optional<Span> piece(const Slab& slab, int64_t total, int64_t used) const {
    if (!width_) return interval(slab, total, used);
    const std::span<const Span> spans = keep_.rows[row(slab)];
    if (spans.empty()) return Span();
    return spans.size() == 1 && spans[0].solid() ? std::optional(spans[0].within(0, total))
                                                 : std::nullopt;
  }

  std::string repr() const {
    return (width_ ? text_ : list_text(lengths_)) + (side_ == Side::kLeft ? ", side='left'" : "");
  }

 private:
  int64_t row(const Slab& slab) const { return samples() == 1 ? 0 : slab.sample; }

  Span interval(const Slab& slab, int64_t total, int64_t used) const {
    const int64_t length = slab.own(lengths_);
    if (length > total) {
      fail("padding: lengths[", row(slab), "] is ", length, ", longer than the sequence length ",
           total, "; each must be at most that");
    }
    const int64_t end = side_ == Side::kLeft ? used : length;
    return {static_cast<int32_t>(std::max<int64_t>(end - length, 0)), static_cast<int32_t>(end)};
  }

  PerSample lengths_;
  Side side_;
  Table keep_;
  std::optional<int64_t> width_;
  std::string text_;
};

class Padding final : public Rule {
 public:
  Padding(RealTokens real, PaddedQueries queries)
      : Rule(padding_traits(real, queries)), real_(std::move(real)) {}

  void emit(const Slab& slab, RowList& out) const override {
    if (!traits().by_query) {
      real_.emit_keys(slab, out);
      return out.repeat_row(slab.rows - 1);
    }
    bool was_real = false;
    for (int64_t row = 0; row < slab.rows; ++row) {
      const bool is_real = real_.contains(slab, slab.keys, slab.filling.length, slab.place(row));
      if (row > 0 && is_real == was_real) {
        out.repeat_row();
      } else if (is_real) {
        real_.emit_keys(slab, out);
      } else {
        out.end_row();
      }
      was_real = is_real;
    }
  }

  bool counts_from_last_key() const override { return real_.side() == Side::kLeft; }

  bool outline(const Slab& slab, Bands& out) const override {
    const auto keys = real_.piece(slab, slab.keys, slab.filling.length);
    if (keys && traits().by_query) {
      out.add(slab, keys->begin - slab.offset, keys->end - slab.offset, *keys);
    } else if (keys) {
      out.add(slab, *keys);
    }
    return keys.has_value();
  }

  void write(Writer& out) const override {
    out("padding", traits().by_query);
    real_.write(out);
  }

  std::string repr() const override {
    return concat("padding(", real_.width() ? "keep=" : "", real_.repr(),
                  traits().by_query ? ", queries=True)" : ")");
  }

 private:
  static Traits padding_traits(const RealTokens& real, PaddedQueries queries) {
    Traits traits = Traits().per_sample(real.samples());
    traits.keys = real.width();
    traits.filled_keys = real.most();
    traits.may_pad_right = real.side() == Side::kRight;
    return queries == PaddedQueries::kEmpty ? traits.by_slot() : traits;
  }

  RealTokens real_;
};

class QueryPadding final : public Rule {
 public:
  explicit QueryPadding(RealTokens real) : Rule(query_traits(real)), real_(std::move(real)) {}

  void emit(const Slab& slab, RowList& out) const override {
    for (int64_t row = 0; row < slab.rows; ++row) {
      if (real_.contains(slab, slab.queries, slab.queries, slab.first + row))
        out.add({0, slab.keys});
      out.end_row();
    }
  }

  bool outline(const Slab& slab, Bands& out) const override {
    const auto rows = real_.piece(slab, slab.queries, slab.queries);
    if (rows) out.add(slab, rows->begin, rows->end, {0, slab.keys});
    return rows.has_value();
  }

  void write(Writer& out) const override {
    out("query_padding");
    real_.write(out);
  }

  std::string repr() const override { return "padding(queries=" + real_.repr() + ")"; }

 private:
  static Traits query_traits(const RealTokens& real) {
    Traits traits = Traits().per_sample(real.samples());
    traits.queries = real.width();
    traits.filled_queries = real.most();
    traits.by_query = true;
    return traits;
  }

  RealTokens real_;
};

}  // namespace

Mask padding(PerSample lengths, Side side, PaddedQueries queries) {
  return make_mask<Padding>(RealTokens(std::move(lengths), side), queries);
}

Mask padding(const ConstView& keep, Side side, PaddedQueries queries) {
  return make_mask<Padding>(RealTokens(keep, side), queries);
}

Mask query_padding(PerSample lengths, Side side) {
  return make_mask<QueryPadding>(RealTokens(std::move(lengths), side));
}

Mask query_padding(const ConstView& keep) {
  return make_mask<QueryPadding>(RealTokens(keep, Side::kRight));
}

Mask padding_mask(const ConstView& tokens, int64_t pad_id) {
  const auto rows = integer_rows("padding_mask", "tokens", tokens);
  std::vector<uint8_t> keep;
  for (const auto& row : rows) {
    for (const int64_t token : row) keep.push_back(token != pad_id ? 1 : 0);
  }
  const View array = view(keep.data(), {std::ssize(rows), tokens.shape[tokens.rank - 1]});
  const std::string pad = pad_id == 0 ? "" : ", pad_id=" + std::to_string(pad_id);
  return padding(array).named("padding_mask(" + array_text(tokens) + pad + ")");
}

Mask read_padding(Reader& in) {
  const PaddedQueries queries = in.flag() ? PaddedQueries::kEmpty : PaddedQueries::kAttend;
  return make_mask<Padding>(RealTokens(in), queries);
}

Mask read_query_padding(Reader& in) { return make_mask<QueryPadding>(RealTokens(in)); }

}  // namespace maskfuse
