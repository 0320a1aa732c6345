// Work sharing on OpenMP, whose pool is also PyTorch's, so that the two never compete for cores.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>

namespace maskfuse {

/// Lets the interrupt check cancel a long loop. Use it only on the thread that made the call.
class InterruptPoll {
 public:
  void operator()();

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

/// One thread's access to a shared range of task numbers.
class Tasks {
 public:
  Tasks(std::atomic<int64_t>& cursor, int64_t count, int threads, int64_t batch, bool polls);

  /// The next task that no thread has taken. They are handed out in ascending order.
  std::optional<int64_t> next();

  /// Whether `next` is sure to give the task after the last one.
  bool holds_next() const { return taken_ < taken_end_ && taken_ < count_; }

  /// For long tasks to call now and then: lets an interrupt in, and says whether to continue.
  bool go_on();

 private:
  std::atomic<int64_t>& cursor_;
  int64_t count_;
  int threads_;
  int64_t batch_;
  int64_t taken_ = 0;
  int64_t taken_end_ = 0;
  std::optional<InterruptPoll> poll_;
};

/// Runs `worker` on up to `threads` threads, which share tasks 0 … count − 1. A thread takes up to
/// `batch` neighbours at a time, and fewer near the end. The first exception is rethrown.
void share_tasks(int64_t count, int threads, int64_t batch,
                 const std::function<void(Tasks&)>& worker);

/// `share_tasks` for tasks that need no state of their own thread.
template <class Body>
void parallel_for(int64_t count, int threads, const Body& body) {
  share_tasks(count, threads, 1, [&](Tasks& tasks) {
    while (const auto task = tasks.next()) body(*task);
  });
}

}  // namespace maskfuse
