#include <maskfuse/maskfuse.h>

#include <array>
#include <cstdlib>

namespace mf = maskfuse;

int main() {
  const std::array<float, 4> zeros = {};
  const std::array<float, 4> values = {1, 2, 4, 8};
  std::array<float, 4> means = {};
  const auto column = [](auto& array) { return mf::view(array.data(), {1, 1, 4, 1}); };
  mf::attention(column(zeros), column(zeros), column(values), mf::window(1), column(means));
  return means == std::array<float, 4>{1, 1.5, 3, 6} ? EXIT_SUCCESS : EXIT_FAILURE;
}
