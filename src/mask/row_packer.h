// Reading one row of a dense array into bits.
#pragma once

#include <span>
#include <string_view>

#include "mask/span.h"
#include "maskfuse/view.h"

namespace maskfuse {

/// How an array says that a pair is visible.
enum class Encoding : uint8_t {
  kZeroOrOne,
  kAdditive,  ///< 0 is visible, and a fill hides.
  kBias,      ///< −inf hides, and anything else is visible.
};

class RowPacker {
 public:
  /// For the rows of a 4-D array.
  RowPacker(std::string_view call, const ConstView& array, Encoding encoding);

  /// Refuses values that the encoding lacks. Gives whether a bias adds anything but 0 and −inf.
  bool pack(const void* row, std::span<Word> bits);

 private:
  template <class Bits>
  bool pack_elements(const char* row, std::span<Word> bits);

  std::string_view call_;
  const ConstView& array_;
  Encoding encoding_;
  uint64_t usual_ = 0;  // The bits of the value that nearly all entries have which are not 0.
};

/// Packs `count` contiguous bytes into bits: any byte but 0 is a 1.
void pack_bytes(const uint8_t* bytes, int64_t count, std::span<Word> bits);

}  // namespace maskfuse
