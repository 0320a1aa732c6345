// The fuzz target on seeded bytes, so that it also runs where there is no libFuzzer.
#include <gtest/gtest.h>

#include <random>
#include <vector>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

TEST(Fuzz, RandomCallsAreRefusedOrRight) {
  std::mt19937 random(1);
  std::vector<uint8_t> bytes(512);
  for (int run = 0; run < 1500; ++run) {
    for (uint8_t& byte : bytes) byte = random();
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());  // It aborts on a wrong result.
  }
}
