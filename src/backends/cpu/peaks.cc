#include "backends/cpu/peaks.h"

#include <algorithm>
#include <chrono>

#include "backends/cpu/kernels.h"
#include "core/text.h"
#include "core/threads.h"

namespace maskfuse::cpu {
namespace {

/// The best rate, in 1e9 a second, of several rounds in which task(i) gives the amount that it did.
template <class Task>
double best_rate(int threads, int64_t tasks, const Task& task) {
  constexpr int kRounds = 8;
  if (threads < 1) fail("measuring a peak: threads is ", threads, "; it must be at least 1");
  double best = 0;
  for (int round = 0; round < kRounds; ++round) {
    std::atomic<double> amount = 0;
    const auto start = std::chrono::steady_clock::now();
    parallel_for(tasks, threads, [&](int64_t index) { amount += task(index); });
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, amount / time.count());
  }
  return best;
}

}  // namespace

double fma_peak(int threads) {
  return best_rate(threads, int64_t{64} * threads,
                   [](int64_t) { return kernels<float>(DType::kFloat32).spin(100'000); });
}

double read_bandwidth(int threads) {
  // 1 GiB, well past any cache, in pieces that are read as two streams at once.
  constexpr int kStreamFloats = 1 << 19;
  constexpr int64_t kPieces = 256;
  const Scratch<float> memory(2 * kPieces, kStreamFloats);
  parallel_for(2 * kPieces, threads,
               [&](int64_t row) { std::fill(memory[row], memory[row + 1], 1.0F); });
  return best_rate(threads, kPieces, [&](int64_t piece) {
    float dot = 0;
    kernels<float>(DType::kFloat32)
        .dot_rows(memory.from(2 * piece), memory.from(2 * piece + 1), 1, kStreamFloats, &dot);
    return 2.0 * sizeof(float) * dot;  // Every product is 1.
  });
}

}  // namespace maskfuse::cpu
