// Work sharing on OpenMP, whose pool is also PyTorch's, so that the two never compete for cores.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>

namespace maskfuse {

/// The process's CPU quota, unless OMP_NUM_THREADS asks for a number. More threads than that would
/// spend the quota on waiting for each other.
int most_default_threads();

/// Lets the interrupt check cancel a long loop. Use it only on the thread that made the call.
class InterruptPoll {
 public:
  void operator()();

  /// For a loop whose turns may be too short to read the clock in each. A step is about a cycle.
  void after(int64_t steps) {
    steps_ += steps + 1;
    if (steps_ < kStepsBetweenPolls) return;
    steps_ = 0;
    (*this)();
  }

 private:
  static constexpr int64_t kStepsBetweenPolls = 1 << 18;

  int64_t steps_ = 0;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

/// Tasks 0 … count − 1, and how they are handed out.
struct Sharing {
  /// `cost` is roughly the multiply-adds of the largest task, and `mean_cost` of an average one.
  Sharing(int64_t count, double cost, int most_threads, double mean_cost = 0);

  int64_t count;
  int threads;  ///< 1, if the work would be done before another thread had woken up.
  int64_t least_batch;
  int64_t most_batch;
};

/// The cost of tasks that are to be taken one at a time.
inline constexpr double kLargeTask = 1e8;

/// One thread's access to shared tasks.
class Tasks {
 public:
  /// For thread `rank` of a team. Rank 0 is the thread that made the call.
  Tasks(std::atomic<int64_t>& cursor, const Sharing& sharing, int rank, int team);

  /// The next task that no thread has taken. They are handed out in ascending order, in batches of
  /// neighbours that shrink towards the end.
  std::optional<int64_t> next();

  /// Whether `next` is sure to give the task after the last one.
  bool holds_next() const { return taken_ < taken_end_; }

  /// For long tasks to call now and then: lets an interrupt in, and says whether to continue.
  bool go_on();

 private:
  int64_t batch_size(int64_t left) const;

  std::atomic<int64_t>& cursor_;  // Counts from `dealt_`.
  Sharing sharing_;
  int64_t dealt_;  // Each thread starts with a batch, so a small call needs no atomic operation.
  int64_t taken_;
  int64_t taken_end_;
  std::optional<InterruptPoll> poll_;
};

/// Runs `worker` on each thread, in the default floating-point mode. The first exception that any
/// of them throws is rethrown.
void share_tasks(const Sharing& sharing, const std::function<void(Tasks&)>& worker);

/// `share_tasks` for large tasks that need no state of their own thread.
template <class Body>
void parallel_for(int64_t count, int threads, const Body& body) {
  share_tasks({count, kLargeTask, threads}, [&](Tasks& tasks) {
    while (const auto task = tasks.next()) body(*task);
  });
}

}  // namespace maskfuse
