#include "core/threads.h"

#include <omp.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <thread>
#include <vector>

#include "core/cpu_quota.h"
#include "core/float_mode.h"
#include "core/fork.h"
#include "core/portable.h"
#include "core/text.h"
#include "maskfuse/runtime.h"

namespace maskfuse {
namespace {

constexpr int kMaxThreads = 1024;

// A cursor past every task, which also tells long tasks to stop.
constexpr int64_t kCancelled = int64_t{1} << 62;

std::atomic<int> chosen_threads = 0;
std::atomic<void (*)()> interrupt_check = nullptr;

/// Calls member(rank, team) on each thread of a team, of which the calling thread is rank 0.
template <class Member>
void run_team(int threads, const Member& member) {
  if (is_forked_child()) {  // GCC's OpenMP hangs here, since its copy of the pool has no threads.
    std::vector<std::jthread> others;
    others.reserve(threads - 1);
    for (int rank = 1; rank < threads; ++rank) others.emplace_back(member, rank, threads);
    return member(0, threads);
  }
// Even with fewer tasks the team stays whole: GCC's OpenMP ends the threads that a team omits.
#pragma omp parallel num_threads(threads)
  member(omp_get_thread_num(), omp_get_num_threads());
}

}  // namespace

void set_num_threads(int threads) {
  if (threads < 1 || threads > kMaxThreads) {
    fail("set_num_threads: got ", threads, " threads; give 1 to ", kMaxThreads);
  }
  chosen_threads = threads;
}

int most_default_threads() {
  static const int most =
      std::getenv("OMP_NUM_THREADS") ? kMaxThreads : cpu_quota().value_or(kMaxThreads);
  return most;
}

int get_num_threads() {
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : std::min(omp_get_max_threads(), most_default_threads());
}

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void InterruptPoll::operator()() {
  const auto now = std::chrono::steady_clock::now();
  if (now - last_ < std::chrono::milliseconds(50)) return;
  last_ = now;
  if (const auto check = interrupt_check.load()) check();
}

Sharing::Sharing(int64_t count, double cost, int most_threads, double mean_cost) : count(count) {
  constexpr double kWorthAThread = 4e5;
  constexpr double kWorthStartingAThread = 1e7;
  const double total = cost * static_cast<double>(count);
  threads = count < 2 || total < kWorthAThread ? 1 : std::min(most_threads, kMaxThreads);
  if (is_forked_child()) {
    const double useful = std::min(total / kWorthStartingAThread, static_cast<double>(count));
    threads = static_cast<int>(std::clamp<double>(useful, 1, threads));
  }
  const auto share = static_cast<double>(std::max<int64_t>(ceil_div<int64_t>(count, threads), 1));

  // A batch should outlast taking it, and neighbours share their inputs. But it must be a small
  // part of a thread's work, for uneven samples to even out, and end soon enough to let an
  // interrupt in.
  constexpr double kLeastBatchCost = 1e6;
  const double most_batch_cost = std::clamp(share * mean_cost / 8, 6.4e7, 1e9);
  least_batch = static_cast<int64_t>(std::clamp(kLeastBatchCost / cost, 1.0, share));
  most_batch = static_cast<int64_t>(std::clamp(most_batch_cost / cost, 1.0, share));
}

Tasks::Tasks(std::atomic<int64_t>& cursor, const Sharing& sharing, int rank, int team)
    : cursor_(cursor),
      sharing_(sharing),
      dealt_(team * batch_size(sharing.count)),
      taken_(rank * dealt_ / team),
      taken_end_(std::min(taken_ + dealt_ / team, sharing.count)) {
  if (rank == 0) poll_.emplace();
}

int64_t Tasks::batch_size(int64_t left) const {
  return std::clamp(left / (int64_t{4} * sharing_.threads), sharing_.least_batch,
                    sharing_.most_batch);
}

std::optional<int64_t> Tasks::next() {
  if (const int64_t left = sharing_.count - std::max(taken_end_, dealt_);
      !holds_next() && left > 0) {
    if (poll_) (*poll_)();
    const int64_t size = batch_size(left);
    taken_ = dealt_ + cursor_.fetch_add(size, std::memory_order_relaxed);
    taken_end_ = std::min(taken_ + size, sharing_.count);
  }
  return holds_next() ? std::optional(taken_++) : std::nullopt;
}

bool Tasks::go_on() {
  if (poll_) (*poll_)();
  return cursor_.load(std::memory_order_relaxed) < kCancelled;
}

void share_tasks(const Sharing& sharing, const std::function<void(Tasks&)>& worker) {
  if (sharing.count == 0) return;
  // A cache line of its own, or each task taken would evict the calling thread's stack.
  struct alignas(128) {
    std::atomic<int64_t> cursor = 0;
  } shared;
  if (sharing.threads == 1) {
    const DefaultFloatMode mode;
    Tasks tasks(shared.cursor, sharing, 0, 1);
    return worker(tasks);
  }

  std::atomic_flag failed;
  std::exception_ptr failure;
  run_team(sharing.threads, [&](int rank, int team) {
    try {
      const DefaultFloatMode mode;
      Tasks tasks(shared.cursor, sharing, rank, team);
      worker(tasks);
    } catch (...) {
      shared.cursor = kCancelled;
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace maskfuse
