// How several threads share the backward pass of one K/V head, and get the bits that one would.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

namespace maskfuse::cpu {

/// A head's steps, which threads take in order. Steps add to sums for each key, and one may touch a
/// key only when all earlier ones are past it. They go through the keys upwards, so they can run
/// together, each a little behind the one before.
class Relay {
 public:
  static constexpr int32_t kFinished = INT32_MAX;  ///< Past every key.

  explicit Relay(int64_t steps) : passed_(steps) {}

  /// Not while it is on a board.
  void restart();

  std::optional<int64_t> take();

  /// The step will add no more to the keys below this one.
  void pass(int64_t step, int32_t key) { passed_[step].store(key, std::memory_order_release); }
  void finish(int64_t step) { pass(step, kFinished); }

  /// Whether all steps before this one are past the keys below `end`.
  bool is_clear(int64_t step, int32_t end);
  void wait_until_clear(int64_t step, int32_t end);

  bool has_helpers() const { return helpers_.load(std::memory_order_acquire) > 0; }

 private:
  friend class Board;

  std::vector<std::atomic<int32_t>> passed_;
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> oldest_ = 0;  // All steps before it have finished.
  std::atomic<int> helpers_ = 0;
};

/// Lists the relays that are running, for threads that have no head of their own left.
class Board {
 public:
  /// Keeps a relay on the board while it lives, and waits for its helpers when it ends.
  class Offer {
   public:
    Offer(Board& board, Relay& relay, double step_cost);
    Offer(const Offer&) = delete;
    Offer& operator=(const Offer&) = delete;
    ~Offer();

   private:
    Board& board_;
    Relay& relay_;
  };

  /// Joins the relay with the most work left for each of its threads, while it lives.
  class Help {
   public:
    explicit Help(Board& board);
    Help(const Help&) = delete;
    Help& operator=(const Help&) = delete;
    ~Help();

    Relay* relay = nullptr;  ///< Null if none has a step left.
  };

  /// The offers that have been made so far.
  int64_t offers() const { return offers_; }

 private:
  struct Entry {
    Relay* relay;
    double step_cost;
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::atomic<int64_t> offers_ = 0;
};

}  // namespace maskfuse::cpu
