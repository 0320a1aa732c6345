#include "core/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <exception>

#include "core/text.h"
#include "maskfuse/runtime.h"

namespace maskfuse {
namespace {

constexpr int kMaxThreads = 1024;

// A cursor past every task, which also tells long tasks to stop.
constexpr int64_t kCancelled = int64_t{1} << 62;

std::atomic<int> chosen_threads = 0;
std::atomic<void (*)()> interrupt_check = nullptr;

// GCC's OpenMP hangs in a forked child, whose copy of the pool has no threads.
std::atomic<bool> forked = false;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

void set_num_threads(int threads) {
  if (threads < 1 || threads > kMaxThreads) {
    fail("set_num_threads: got ", threads, " threads; give 1 to ", kMaxThreads);
  }
  chosen_threads = threads;
}

int get_num_threads() {
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : omp_get_max_threads();
}

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void InterruptPoll::operator()() {
  const auto now = std::chrono::steady_clock::now();
  if (now - last_ < std::chrono::milliseconds(50)) return;
  last_ = now;
  if (const auto check = interrupt_check.load()) check();
}

Tasks::Tasks(std::atomic<int64_t>& cursor, int64_t count, int threads, int64_t batch, bool polls)
    : cursor_(cursor), count_(count), threads_(threads), batch_(batch) {
  if (polls) poll_.emplace();
}

std::optional<int64_t> Tasks::next() {
  if (taken_ == taken_end_) {
    if (poll_) (*poll_)();
    const int64_t left = count_ - cursor_.load(std::memory_order_relaxed);
    const int64_t size = std::clamp<int64_t>(left / (int64_t{4} * threads_), 1, batch_);
    taken_ = cursor_.fetch_add(size, std::memory_order_relaxed);
    taken_end_ = taken_ + size;
  }
  if (taken_ >= count_) return std::nullopt;
  return taken_++;
}

bool Tasks::go_on() {
  if (poll_) (*poll_)();
  return cursor_.load(std::memory_order_relaxed) < kCancelled;
}

void share_tasks(int64_t count, int threads, int64_t batch,
                 const std::function<void(Tasks&)>& worker) {
  if (count == 0) return;
  std::atomic<int64_t> cursor = 0;
  if (threads <= 1 || count == 1 || forked) {
    Tasks tasks(cursor, count, 1, batch, true);
    return worker(tasks);
  }

  std::atomic_flag failed;
  std::exception_ptr failure;
  // Even with fewer tasks the team stays whole: GCC's OpenMP ends the threads that a team omits.
  threads = std::min(threads, kMaxThreads);
#pragma omp parallel num_threads(threads)
  {
    try {
      Tasks tasks(cursor, count, threads, batch, omp_get_thread_num() == 0);
      worker(tasks);
    } catch (...) {
      cursor = kCancelled;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace maskfuse
