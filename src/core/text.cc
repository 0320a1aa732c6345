#include "core/text.h"

#include <array>

namespace maskfuse {

std::ostream& operator<<(std::ostream& stream, DType dtype) {
  constexpr std::array kNames = {"bool",     "int32",   "int64",  "float16",
                                 "bfloat16", "float32", "float64"};
  return stream << kNames.at(static_cast<size_t>(dtype));
}

std::ostream& operator<<(std::ostream& stream, Device device) {
  return device.is_host() ? stream << "cpu" : stream << "cuda:" << device.cuda;
}

std::string list_text(std::span<const int64_t> values) {
  constexpr size_t kShown = 16;
  std::string text = "[";
  for (size_t i = 0; i < values.size(); ++i) {
    if (i > 0) text += ", ";
    if (i + 1 == kShown && values.size() > kShown) {
      text += "..., ";
      i = values.size() - 1;
    }
    text += std::to_string(values[i]);
  }
  return text + "]";
}

std::string shape_text(const ConstView& array) {
  return list_text(std::span(array.shape).first(array.rank));
}

}  // namespace maskfuse
