// Calls on one cache take turns.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string_view>

#include "core/fork.h"
#include "core/text.h"

namespace maskfuse::cache {

class Turns {
 public:
  struct Lock {
    int forks = fork_depth();
    std::recursive_mutex mutex;
    int calls = 0;  ///< More than one if a mask's function or a signal handler uses the cache.
  };

  Turns() = default;
  Turns(const Turns&) = delete;
  ~Turns() { delete lock_.load(); }

  /// A forked child lacks the thread that may have held the lock, so it leaves that one behind.
  Lock& lock() {
    Lock* known = lock_;
    if (known->forks == fork_depth()) return *known;
    auto fresh = std::make_unique<Lock>();
    return lock_.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
  }

 private:
  std::atomic<Lock*> lock_ = new Lock;
};

class Turn {
 public:
  explicit Turn(Turns& turns) : lock_(turns.lock()), held_(lock_.mutex) { ++lock_.calls; }
  Turn(const Turn&) = delete;
  ~Turn() { --lock_.calls; }

  /// For a change, which would pull the pages from under the outer call.
  void check_outermost(std::string_view call) const {
    if (lock_.calls > 1) fail(call, ": the cache cannot change during another call on it");
  }

 private:
  Turns::Lock& lock_;
  std::scoped_lock<std::recursive_mutex> held_;
};

}  // namespace maskfuse::cache
