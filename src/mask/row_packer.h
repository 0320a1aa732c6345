// Reading one row of a dense array into bits.
#pragma once

#include <limits>
#include <span>
#include <string_view>

#include "mask/span.h"
#include "maskfuse/view.h"

namespace maskfuse {

/// How an array says that a pair is visible.
enum class Encoding : uint8_t {
  kZeroOrOne,
  kAdditive,    ///< 0 is visible, and a fill hides.
  kBias,        ///< −inf hides, and anything else is visible.
  kFilledBias,  ///< A fill hides too, in a row that holds something else.
};

class RowPacker {
 public:
  /// For the rows of a 4-D array.
  RowPacker(std::string_view call, const ConstView& array, Encoding encoding);

  /// Refuses values that the encoding lacks. Gives whether a bias adds to what it shows.
  bool pack(const void* row, std::span<Word> bits);

  /// Each fill that was hidden lies at least this far below its row's largest entry.
  double gap() const { return gap_; }

 private:
  template <class Bits>
  bool pack_elements(const char* row, std::span<Word> bits);
  template <class Bits>
  bool pack_bias(const char* row, Bits limit, std::span<Word> bits);

  std::string_view call_;
  const ConstView& array_;
  Encoding encoding_;
  uint64_t usual_ = 0;   // The bits of the value that nearly all entries have which are not 0.
  uint64_t hidden_ = 0;  // Those of −inf,
  uint64_t limit_ = 0;   // and of the largest value that hides in a bias.
  double gap_ = std::numeric_limits<double>::infinity();
};

/// Packs `count` contiguous bytes into bits: any byte but 0 is a 1.
void pack_bytes(const uint8_t* bytes, int64_t count, std::span<Word> bits);

}  // namespace maskfuse
