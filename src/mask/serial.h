// The one serialised form of a mask: a format number, and then the expression, each operator before
// its operands. A term is the name of its kind and its arguments. Numbers are zigzag LEB128, and
// words of bits are little-endian. Stored masks must stay readable, so a kind's form never changes.
#pragma once

#include <concepts>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "mask/span.h"
#include "maskfuse/mask.h"

namespace maskfuse {

class Writer {
 public:
  /// Takes integers, text, masks, and lists of those.
  template <class... Parts>
  void operator()(const Parts&... parts) {
    (put(parts), ...);
  }

  void put_bits(Word word);

  /// Notes that the reader is to take the next function here.
  void put_function() { ++functions_; }

  std::string take() && { return std::move(bytes_); }

 private:
  void put(int64_t number);
  void put(std::string_view text);
  void put(const Mask& mask);

  template <std::ranges::sized_range List>
    requires(!std::convertible_to<List, std::string_view>)
  void put(const List& list) {
    put(std::ssize(list));
    for (const auto& item : list) put(item);
  }

  std::string bytes_;
  std::map<const Rule*, int64_t> written_;
  int64_t terms_ = 0;
  int64_t functions_ = 0;
};

/// Each call refuses what no Writer would have written.
class Reader {
 public:
  Reader(std::string_view bytes, std::span<const SlabFunction> functions)
      : bytes_(bytes), functions_(functions) {}

  int64_t number();
  int64_t number(int64_t least, int64_t most);
  int64_t length();
  bool flag() { return number(0, 1) == 1; }
  Word bits();
  std::string text();
  Mask mask();
  SlabFunction function();

  /// The size of a list whose items take a byte or more.
  int64_t count() { return number(0, std::ssize(bytes_)); }

  template <class Read>
  auto list(const Read& read) {
    std::vector<std::invoke_result_t<Read, Reader&>> items;
    for (int64_t left = count(); left > 0; --left) items.push_back(std::invoke(read, *this));
    return items;
  }

  std::vector<int64_t> numbers();
  std::vector<std::vector<int64_t>> rows() { return list(&Reader::numbers); }

  void check(bool is_sound, std::string_view fault) const;
  void check_ended() const;

 private:
  std::string_view take(int64_t bytes);

  std::string_view bytes_;
  std::span<const SlabFunction> functions_;
  std::vector<Mask> read_;
  int64_t depth_ = 0;
};

// The readers that need more than a public constructor. Each lies with its kind.
Mask read_blocks(Reader& in);
Mask read_dense(Reader& in);
Mask read_documents(Reader& in);
Mask read_frozen(Reader& in);
Mask read_junction(Reader& in);
Mask read_packed(Reader& in);
Mask read_padding(Reader& in);
Mask read_query_padding(Reader& in);
Mask read_selection(Reader& in);
Mask read_tree(Reader& in);

}  // namespace maskfuse
