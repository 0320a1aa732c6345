// Decoder self-attention on a padded batch. Zero queries and keys weigh the visible values evenly,
// so each output is their mean, and the NaN in the padding shows that hidden values have no effect.
#include <cmath>
#include <iostream>
#include <vector>

#include "maskfuse/maskfuse.h"

namespace mf = maskfuse;

int main() try {
  constexpr int64_t kBatch = 2;
  constexpr int64_t kLength = 4;
  const std::vector<int64_t> tokens = {7, 3, 9, 5,  // 0 is padding.
                                       4, 8, 0, 0};
  const std::vector<float> zeros(kBatch * kLength);
  const std::vector<float> values = {1, 2, 4,   8,  //
                                     1, 2, NAN, NAN};
  std::vector<float> out(kBatch * kLength);

  const mf::Mask mask = mf::padding_mask(mf::view(tokens.data(), {kBatch, kLength})) & mf::causal();

  // Arrays are [batch, heads, length, head size]. A view borrows memory, and copies nothing.
  const auto as_heads = [](auto* data) { return mf::view(data, {kBatch, 1, kLength, 1}); };
  mf::attention(as_heads(zeros.data()), as_heads(zeros.data()), as_heads(values.data()), mask,
                as_heads(out.data()));

  std::cout << mask.repr() << '\n';
  for (int64_t i = 0; i < kBatch * kLength; ++i) {
    std::cout << out[i] << ((i + 1) % kLength == 0 ? '\n' : ' ');
  }
} catch (const mf::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
