// Prints two tables on the host's part of a call on a GPU, which need no GPU: the time to plan a
// new mask, and the share of each shape of tile that lies on visible pairs.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <numeric>
#include <random>

#include "backends/cuda/planning/strip_list.h"
#include "backends/cuda/planning/tasks.h"

namespace maskfuse::cuda {
namespace {

constexpr int kMultiprocessors = 132;

struct Workload {
  const char* name;
  MaskShape shape;
  std::function<Mask()> mask;
};

std::vector<Workload> workloads() {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): the tables must repeat.
  const auto lengths = [&](size_t count, int64_t most) {
    PerSample drawn(count);
    for (int64_t& length : drawn) length = 1 + static_cast<int64_t>(random() % most);
    return drawn;
  };
  const auto padded = [&](size_t count, int64_t most, const Mask& other) {
    return [other, own = lengths(count, most)] {
      return other & padding(own, Side::kRight, PaddedQueries::kEmpty);
    };
  };
  const auto packed = [&](size_t count, int64_t total) {
    PerSample own = lengths(count, total);
    own.back() = total;
    std::ranges::sort(own);
    std::adjacent_difference(own.begin(), own.end(), own.begin());
    return [own] { return causal() & documents_from_lengths({own}); };
  };
  return {{"padding, 64 x 512", {64, 12, 512, 512}, padded(64, 512, Mask())},
          {"causal and padding, 16 x 4,096", {16, 16, 4096, 4096}, padded(16, 4096, causal())},
          {"60 documents in 65,536", {1, 16, 65536, 65536}, packed(60, 65536)},
          {"60 documents in 16,384", {1, 16, 16384, 16384}, packed(60, 16384)},
          {"window(64, 64) in 8,192", {1, 16, 8192, 8192}, [] { return window(64, 64); }}};
}

/// What `schedule_for` works out. Gives a number that depends on it all.
template <class AnyPlan>
size_t schedule(const AnyPlan& plan, const MaskShape& shape, Pass pass) {
  const Tiling tiling = {pass == Pass::kForward ? 128 : 64, 128, pass};
  StripList strips = strips_by_query(plan, tiling);
  size_t words = 0;
  if (pass == Pass::kBackward) {
    strips = strips_by_key(plan.shape(), tiling, strips);
    words = seen_keys(plan, tiling).size();
  }
  const TaskGrid grid = task_grid(pass, shape.batch, shape.heads, 1, strips.blocks);
  return words + task_order(pass, grid, 1, strips.view(), kMultiprocessors).size();
}

double median_microseconds(const std::function<size_t()>& call) {
  std::vector<double> times(201);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    call();
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void print_times(const Workload& workload) {
  const MaskShape& shape = workload.shape;
  const auto kept = Outline::of(workload.mask(), shape);
  std::printf("| %s | %.0f | %.0f | %.0f |\n", workload.name, median_microseconds([&] {
                return schedule(*Outline::of(workload.mask(), shape), shape, Pass::kForward);
              }),
              median_microseconds([&] { return schedule(*kept, shape, Pass::kBackward); }),
              median_microseconds([&] {
                return schedule(*Plan::of("bench", workload.mask(), shape), shape, Pass::kForward);
              }));
}

void print_shares(const Workload& workload) {
  const Mask mask = workload.mask();
  const auto outline = Outline::of(mask, workload.shape);
  const auto visible = static_cast<double>(mask.count(outline->shape()));
  std::printf("| %s |", workload.name);
  for (const auto& [queries, keys] : {std::pair(128, 128), {128, 64}, {64, 64}}) {
    const auto share = [&](bool at_edges) {
      const int64_t tiles =
          strips_by_query(*outline, {queries, keys, Pass::kForward, at_edges}).tiles();
      return 100 * visible / static_cast<double>(tiles * queries * keys);
    };
    std::printf(" %.0f%% / %.0f%% |", share(false), share(true));
  }
  std::puts("");
}

}  // namespace
}  // namespace maskfuse::cuda

int main() {
  const auto workloads = maskfuse::cuda::workloads();
  std::puts("| microseconds | a new mask, for forward | more for backward | forward, by rows |");
  std::ranges::for_each(workloads, maskfuse::cuda::print_times);
  std::puts("\n| on the grid / at edges | 128 x 128 | 128 x 64 | 64 x 64 |");
  std::ranges::for_each(workloads, maskfuse::cuda::print_shares);
}
