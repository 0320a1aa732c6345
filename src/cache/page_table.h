// Which pages hold each sample's tokens. Samples may share a page, which is then never written.
#pragma once

#include <span>
#include <vector>

#include "backends/memory.h"
#include "mask/span.h"

namespace maskfuse::cache {

inline constexpr int32_t kNoPage = -1;

struct Sample {
  int64_t length = 0;
  std::vector<int32_t> pages;  ///< Token t lies in page t / size. There may be more, for later.
  Span freed;                  ///< The slots of the pages that are kNoPage.
};

class PageTable {
 public:
  class Edit;

  /// The samples' pages must be numbered from 0 up, with no gap.
  explicit PageTable(int64_t page_size, std::vector<Sample> samples = {});

  int64_t page_size() const { return page_size_; }
  int64_t pages_for(int64_t tokens) const { return ceil_div(tokens, page_size_); }
  int64_t pages_in_use() const { return std::ssize(holders_) - std::ssize(free_); }

  int64_t size() const { return std::ssize(samples_); }
  const Sample& operator[](int64_t sample) const { return samples_[sample]; }
  int64_t longest() const;

  KeyPlace place(int64_t sample, int64_t slot) const {
    return {samples_[sample].pages[slot / page_size_], slot % page_size_};
  }

  /// Adds a sample's first `count` pages to a table that kernels read.
  void list_pages(int64_t sample, int64_t count, std::vector<int32_t>& table) const;

  void add(int64_t count) { samples_.resize(samples_.size() + count); }
  void reorder(std::span<const int64_t> order);

  /// The pages must be there already.
  void set_length(int64_t sample, int64_t length) noexcept { samples_[sample].length = length; }
  void truncate(int64_t sample, int64_t length) noexcept;

  /// Lets go of the pages that lie wholly among these slots, if no held page parts them from those
  /// that went before.
  void free(int64_t sample, Span slots) noexcept;

 private:
  void hold(std::span<const int32_t> pages) noexcept;
  void release(std::span<int32_t> pages) noexcept;

  int64_t page_size_;
  std::vector<Sample> samples_;
  std::vector<int32_t> holders_;  // For each page, the samples that hold it.
  std::vector<int32_t> free_;     // It has room for all pages, so releasing one cannot fail.
};

/// Finds pages to write. The table does not change until `commit`, and no slot that it shows is
/// handed out, so a change that fails half way has changed nothing.
class PageTable::Edit {
 public:
  /// The table will have `batch` samples, which is no fewer than now.
  Edit(PageTable& table, int64_t batch) : table_(table), batch_(batch) {}

  /// Makes slots begin … end − 1 the sample's own, and calls visit(place, slot, count) for those in
  /// each page. Call it once at most for a sample.
  template <class Visit>
  void open(int64_t sample, int64_t begin, int64_t end, const Visit& visit) {
    const int64_t size = table_.page_size_;
    const bool overwrites = sample < table_.size() && begin < table_[sample].length;
    for (int64_t slot = begin; slot < end; slot += size - slot % size) {
      visit(KeyPlace{page_to_write(sample, slot, overwrites), slot % size}, slot,
            std::min(size - slot % size, end - slot));
    }
  }

  /// What new pages take from those that they replace.
  Mirrored<TokenRun>& copies() { return copies_; }

  /// Makes room for the change, and gives the pages that the pool must then have.
  int64_t prepare();
  void commit() noexcept;

 private:
  struct Entry {
    int64_t sample;
    int64_t index;
    int32_t page;
  };

  int32_t page_to_write(int64_t sample, int64_t slot, bool overwrites);
  int64_t pages_after() const;

  PageTable& table_;
  int64_t batch_;
  std::vector<Entry> entries_;
  std::vector<Sample> added_;
  Mirrored<TokenRun> copies_;
};

}  // namespace maskfuse::cache
