#include "mask/key_map.h"

namespace maskfuse {

KeyMap::KeyMap(IndexMap map) : map_(std::move(map)), reach_(2 * std::bit_ceil(map_.runs().size())) {
  const std::span<const IndexMap::Run> runs = map_.runs();
  if (map_.size() > 0) measure({1, 0, runs.size()});
  int64_t descents = 0;
  for (size_t i = 1; i < runs.size(); ++i) descents += runs[i].value < runs[i - 1].value ? 1 : 0;
  if (descents <= std::max<int64_t>(map_.size() / 4, kFewIntervals)) return;
  for (const IndexMap::Run& run : runs) {
    for (int32_t n = 0; n < run.count; ++n) inverse_.emplace_back(run.value + n, run.first + n);
  }
  std::ranges::sort(inverse_);
}

Span KeyMap::measure(Node node) {
  const IndexMap::Run& run = map_.runs()[node.begin];
  if (node.end - node.begin == 1) return reach_[node.index] = {run.value, run.value + run.count};
  const Span lower = measure(node.lower());
  const Span upper = measure(node.upper());
  return reach_[node.index] = {std::min(lower.begin, upper.begin), std::max(lower.end, upper.end)};
}

void KeyMap::pull(const RowList& rows, BitPool& pool, RowList& out) const {
  std::vector<Word> bits(ceil_div<size_t>(inverse_.size(), kWordBits));
  for (int64_t row = 0; row < rows.size(); ++row) {
    if (rows.repeats(row)) {
      out.repeat_row();
      continue;
    }
    if (!inverse_.empty()) {
      scatter(rows[row], pool, bits);
      out.add_bits(bits, pool);
    } else if (map_.size() > 0) {
      pull({1, 0, map_.runs().size()}, rows[row], pool, out);
    }
    out.end_scattered_row(pool);
  }
}

void KeyMap::scatter(std::span<const Span> row, const BitPool& pool, std::span<Word> bits) const {
  std::ranges::fill(bits, 0);
  for (const Span& span : row) {
    auto entry = std::ranges::lower_bound(inverse_, std::pair(span.begin, 0));
    for (; entry != inverse_.end() && entry->first < span.end; ++entry) {
      const auto key = static_cast<uint32_t>(entry->second);
      const bool is_shown = span.solid() || span.shows(pool.words().data(), entry->first);
      bits[key / kWordBits] |= Word{is_shown} << key % kWordBits;
    }
  }
}

void KeyMap::pull(Node node, std::span<const Span> row, BitPool& pool, RowList& out) const {
  const Span reach = reach_[node.index];
  row = {std::ranges::upper_bound(row, reach.begin, {}, &Span::end),
         std::ranges::lower_bound(row, reach.end, {}, &Span::begin)};
  if (row.empty()) return;
  const IndexMap::Run& first = map_.runs()[node.begin];
  const IndexMap::Run& last = map_.runs()[node.end - 1];
  if (const Span& span = row.front(); span.begin <= reach.begin && span.end >= reach.end &&
                                      (span.solid() || pool.shared_keys(span) > 0)) {
    out.add({first.first, last.first + last.count, pulled_origin(span, pool)});
  } else if (node.end - node.begin > 1) {
    pull(node.lower(), row, pool, out);
    pull(node.upper(), row, pool, out);
  } else {
    for (const Span& each : row) pull(first, each, pool, out);
  }
}

void KeyMap::pull(const IndexMap::Run& run, const Span& span, BitPool& pool, RowList& out) const {
  const Span part = span.within(run.value, run.value + run.count);
  const int32_t shift = run.first - run.value;
  if (span.solid() || pool.shared_keys(span) > 0) {
    out.add({part.begin + shift, part.end + shift, pulled_origin(span, pool)});
  } else if (shift % kWordBits == 0) {
    out.add({part.begin + shift, part.end + shift, span.origin - shift / kWordBits});
  } else {
    for_each_interval(part, pool.words().data(),
                      [&](int32_t begin, int32_t end) { out.add({begin + shift, end + shift}); });
  }
}

/// A shared pattern is renumbered once, and is shared again.
int64_t KeyMap::pulled_origin(const Span& span, BitPool& pool) const {
  if (span.solid()) return Span::kSolid;
  return pool.remembered(this, {span.origin}, [&] {
    const Span source = {0, pool.shared_keys(span), span.origin};
    const Span target = pool.allocate(0, static_cast<int32_t>(map_.size()));
    for (const IndexMap::Run& run : map_.runs()) {
      for (int32_t n = 0; n < run.count; ++n) {
        if (source.shows(pool.words().data(), run.value + n))
          pool.show(target, run.first + n, run.first + n + 1);
      }
    }
    pool.share(target.origin, target.end);
    return target.origin;
  });
}

}  // namespace maskfuse
