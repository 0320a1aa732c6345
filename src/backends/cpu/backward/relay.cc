#include "backends/cpu/backward/relay.h"

#include <thread>

namespace maskfuse::cpu {

void Relay::restart() {
  for (auto& key : passed_) key.store(0, std::memory_order_relaxed);
  next_.store(0, std::memory_order_relaxed);
  oldest_.store(0, std::memory_order_relaxed);
}

std::optional<int64_t> Relay::take() {
  const int64_t step = next_.fetch_add(1, std::memory_order_relaxed);
  return step < std::ssize(passed_) ? std::optional(step) : std::nullopt;
}

bool Relay::is_clear(int64_t step, int32_t end) {
  const auto passed = [&](int64_t other) { return passed_[other].load(std::memory_order_acquire); };
  const int64_t oldest = oldest_.load(std::memory_order_acquire);
  int64_t other = oldest;
  while (other < step && passed(other) == kFinished) ++other;
  if (other > oldest) oldest_.store(other, std::memory_order_release);
  while (other < step && passed(other) >= end) ++other;
  return other >= step;
}

void Relay::wait_until_clear(int64_t step, int32_t end) {
  while (!is_clear(step, end)) std::this_thread::yield();
}

Board::Offer::Offer(Board& board, Relay& relay, double step_cost) : board_(board), relay_(relay) {
  const std::scoped_lock lock(board.mutex_);
  board.entries_.push_back({&relay, step_cost});
  ++board.offers_;
}

Board::Offer::~Offer() {
  {
    const std::scoped_lock lock(board_.mutex_);
    std::erase_if(board_.entries_, [&](const Entry& entry) { return entry.relay == &relay_; });
  }
  relay_.next_ = std::ssize(relay_.passed_);  // If steps are left, an exception is ending the call.
  while (relay_.has_helpers()) std::this_thread::yield();
}

Board::Help::Help(Board& board) {
  const std::scoped_lock lock(board.mutex_);
  double most = 0;
  for (const auto [other, step_cost] : board.entries_) {
    const auto steps = static_cast<double>(std::ssize(other->passed_) - other->next_);
    const double share = steps * step_cost / (other->helpers_ + 1);
    if (share <= most) continue;
    most = share;
    relay = other;
  }
  if (relay != nullptr) ++relay->helpers_;
}

Board::Help::~Help() {
  if (relay != nullptr) --relay->helpers_;
}

}  // namespace maskfuse::cpu
