// The mistakes that only a C++ caller can make. The Python tests cover the rest.
#include <gtest/gtest.h>

#include <array>
#include <string>

#include "maskfuse/maskfuse.h"

namespace maskfuse::testing {
namespace {

class BadCall : public ::testing::Test {
 protected:
  void expect_refusal(std::string_view words) {
    try {
      attention(q, k, k, mask, out, options);
      ADD_FAILURE() << "no error";
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
    }
  }

  std::array<float, 16> inputs = {};
  std::array<float, 16> results = {};
  ConstView q = view(inputs.data(), {1, 1, 4, 2});
  ConstView k = q;
  View out = view(results.data(), {1, 1, 4, 2});
  Mask mask;
  Options options;
};

TEST_F(BadCall, NullData) {
  q.data = nullptr;
  expect_refusal("attention: q has elements, but its data is null");
}

TEST_F(BadCall, MisalignedData) {
  k.data = static_cast<const char*>(k.data) + 1;
  expect_refusal("attention: k is not aligned");
}

TEST_F(BadCall, NegativeSize) {
  q.shape[2] = -4;
  expect_refusal("must not be negative");
}

TEST_F(BadCall, RankOutOfRange) {
  q.rank = 5;
  expect_refusal("attention: q has 5 axes");
}

TEST_F(BadCall, ResultOfAnotherShape) {
  out.shape[2] = 3;
  expect_refusal("attention: out has shape [1, 1, 3, 2]");
}

TEST_F(BadCall, ResultThatOverlapsItself) {
  out.strides[2] = 0;
  expect_refusal("attention: out has stride 0 on axis 2");
}

TEST_F(BadCall, ArraysOnDifferentDevices) {
  k.device.cuda = 0;
  expect_refusal("attention: k is on device");
}

TEST_F(BadCall, DropoutWithoutASeed) {
  options.dropout = 0.5;
  expect_refusal("dropout needs a seed");
}

TEST_F(BadCall, TooManyKeys) {
  k.shape[2] = kMaxLength + 1;
  k.strides[2] = 0;
  expect_refusal("the limit is " + std::to_string(kMaxLength));
}

TEST(BadSetting, IsRefused) {
  EXPECT_THROW(set_num_threads(0), Error);
  EXPECT_THROW(set_simd_target("none such"), Error);
  EXPECT_THROW(from_function(SlabFunction{}), Error);
}

}  // namespace
}  // namespace maskfuse::testing
