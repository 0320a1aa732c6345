#include "cache/page_table.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace maskfuse::cache {
namespace {

/// In amortised constant time, which `reserve` alone does not promise.
template <class T>
void make_room(std::vector<T>& values, int64_t count) {
  values.reserve(std::bit_ceil(static_cast<size_t>(count)));
}

}  // namespace

PageTable::PageTable(int64_t page_size, std::vector<Sample> samples)
    : page_size_(page_size), samples_(std::move(samples)) {
  for (const Sample& sample : samples_) {
    for (const int32_t page : sample.pages) {
      if (page >= std::ssize(holders_)) holders_.resize(page + 1);
    }
    hold(sample.pages);
  }
  free_.reserve(holders_.size());
}

int64_t PageTable::longest() const {
  int64_t most = 0;
  for (const Sample& sample : samples_) most = std::max(most, sample.length);
  return most;
}

void PageTable::list_pages(int64_t sample, int64_t count, std::vector<int32_t>& table) const {
  const std::vector<int32_t>& pages = samples_[sample].pages;
  const int64_t own = std::min(count, std::ssize(pages));
  table.insert(table.end(), pages.begin(), pages.begin() + own);
  table.insert(table.end(), count - own, kNoPage);
}

void PageTable::reorder(std::span<const int64_t> order) {
  std::vector<Sample> next(order.size());
  std::vector<int64_t> heirs(samples_.size(), -1);  // The first place that each goes to.
  for (int64_t b = 0; b < std::ssize(order); ++b) {
    if (heirs[order[b]] < 0) {
      heirs[order[b]] = b;
    } else {
      next[b] = samples_[order[b]];
    }
  }
  for (const Sample& fork : next) hold(fork.pages);
  for (int64_t b = 0; b < size(); ++b) {
    if (heirs[b] < 0) {
      release(samples_[b].pages);
    } else {
      next[heirs[b]] = std::move(samples_[b]);
    }
  }
  samples_ = std::move(next);
}

void PageTable::truncate(int64_t sample, int64_t length) noexcept {
  Sample& own = samples_[sample];
  release(std::span(own.pages).subspan(pages_for(length)));
  own.pages.resize(pages_for(length));
  own.length = length;
  own.freed = length > own.freed.begin ? own.freed.within(0, length) : Span();
}

void PageTable::free(int64_t sample, Span slots) noexcept {
  Sample& own = samples_[sample];
  const auto size = static_cast<int32_t>(page_size_);
  slots = {round_up(slots.begin, size), slots.end - slots.end % size};
  const Span gone = own.freed.end == 0 ? Span{slots.begin, slots.begin} : own.freed;
  if (slots.begin >= slots.end || slots.begin > gone.end || slots.end < gone.begin) return;
  own.freed = {std::min(slots.begin, gone.begin), std::max(slots.end, gone.end)};
  for (const Span more : {Span{own.freed.begin, gone.begin}, Span{gone.end, own.freed.end}})
    release(std::span(own.pages).subspan(more.begin / size, (more.end - more.begin) / size));
}

void PageTable::hold(std::span<const int32_t> pages) noexcept {
  for (const int32_t page : pages) {
    if (page != kNoPage) ++holders_[page];
  }
}

/// From the last, so that they are taken again in their order.
void PageTable::release(std::span<int32_t> pages) noexcept {
  for (int32_t& page : pages | std::views::reverse) {
    if (page != kNoPage && --holders_[page] == 0) free_.push_back(page);
    page = kNoPage;
  }
}

int32_t PageTable::Edit::page_to_write(int64_t sample, int64_t slot, bool overwrites) {
  const int64_t index = slot / table_.page_size_;
  const bool exists = sample < table_.size() && index < std::ssize(table_[sample].pages);
  const int32_t old = exists ? table_[sample].pages[index] : kNoPage;
  if (exists && !overwrites && table_.holders_[old] == 1) return old;

  const int64_t free = std::ssize(table_.free_) - std::ssize(entries_);
  if (pages_after() == INT32_MAX) throw std::bad_alloc();
  const auto page = free > 0 ? table_.free_[free - 1] : static_cast<int32_t>(pages_after());
  entries_.push_back({sample, index, page});
  if (const int64_t kept = slot % table_.page_size_; kept > 0)
    copies_.push_back({{old, 0}, {page, 0}, kept});
  return page;
}

int64_t PageTable::Edit::pages_after() const {
  return std::max(std::ssize(table_.holders_), table_.pages_in_use() + std::ssize(entries_));
}

int64_t PageTable::Edit::prepare() {
  added_.resize(batch_ - table_.size());
  table_.samples_.reserve(batch_);
  for (const Entry& entry : entries_) {
    const int64_t beyond = entry.sample - table_.size();
    make_room((beyond < 0 ? table_.samples_[entry.sample] : added_[beyond]).pages, entry.index + 1);
  }
  make_room(table_.holders_, pages_after());
  make_room(table_.free_, pages_after());
  return pages_after();
}

void PageTable::Edit::commit() noexcept {
  table_.holders_.resize(pages_after());
  table_.free_.resize(table_.free_.size() - std::min(table_.free_.size(), entries_.size()));
  std::ranges::move(added_, std::back_inserter(table_.samples_));
  for (const auto [sample, index, page] : entries_) {
    std::vector<int32_t>& pages = table_.samples_[sample].pages;
    if (index == std::ssize(pages)) pages.push_back(kNoPage);
    table_.release({&pages[index], 1});
    pages[index] = page;
    table_.holders_[page] = 1;
  }
}

}  // namespace maskfuse::cache
