// The ways in which threads wait for each other.
#include <algorithm>
#include <cstring>

#include "headers/hopper.h"
#include "machine/machine.h"

namespace stand_in {
namespace {

void open_barrier(Block& block, int id) {
  block.arrivals[id] = 0;
  wake(&block.arrivals[id]);
}

}  // namespace

const uint64_t* exchange(const char* instruction, uint64_t value) {
  Warp& warp = *self->warp;
  if (warp.alive != ~0U) fault(std::string(instruction) + " in a warp some of whose lanes ended");
  if (warp.arrived != 0 && warp.instruction != instruction &&
      std::strcmp(warp.instruction, instruction) != 0) {
    fault(std::string("lanes of a warp are at ") + warp.instruction + " and at " + instruction);
  }
  warp.instruction = instruction;
  auto& values = warp.values[warp.meetings % 2];
  values[self->lane] = value;
  warp.arrived |= 1U << self->lane;
  warp.ready &= ~warp.arrived;
  if (warp.arrived == warp.alive) {
    warp.ready = std::exchange(warp.arrived, 0);
    ++warp.meetings;
  }
  self->fiber->pause();
  return values.data();
}

void sync_warp() {
  if (!is_mistaken("bar.warp.sync")) exchange("bar.warp.sync", 0);
}

void leave_barriers(Block& block) {
  if (block.arrivals[0] == block.alive) open_barrier(block, 0);
}

void barrier(int id, int threads, bool wait) {
  if (is_mistaken("bar.sync", id)) return;
  Block& block = own_block();
  if (++block.arrivals.at(id) == (threads == kAllThreads ? block.alive : threads)) {
    open_barrier(block, id);
    self->fiber->pause();  // Or the last to come would always be the first to go on.
  } else if (wait) {
    sleep_on(&block.arrivals[id], "bar.sync");
  }
}

void Mbarrier::init(uint32_t arrivals) {
  own_block().mbarriers.push_back(this);
  expected_ = pending_ = arrivals;
  bytes_ = 0;
  phase_ = 0;
}

void Mbarrier::arrive() {
  if (pending_ == 0) fault("an mbarrier has more arrivals than it was made for");
  --pending_;
  expect(0);
}

void Mbarrier::expect(int32_t bytes) {
  bytes_ += bytes;
  if (pending_ != 0 || bytes_ != 0) return;
  pending_ = expected_;
  phase_ ^= 1;
  wake(this);
}

void Mbarrier::wait(uint32_t parity) const {
  const auto& all = own_block().mbarriers;
  const auto found = std::ranges::find(all, this);
  if (found == all.end()) fault("an mbarrier is used before its init");
  if (is_mistaken("mbarrier.try_wait", found - all.begin())) return;
  while (phase_ == parity) sleep_on(this, "mbarrier.try_wait");
}

uint32_t poll(const uint32_t& counter) {
  // A second look at the same value is a spin, which only a change can end.
  if (self->polled == std::pair(&counter, counter)) sleep_on(&counter, "ld.acquire");
  self->polled = {&counter, counter};
  return counter;
}

uint32_t replace(uint32_t& counter, uint32_t value) {
  self->polled = {};
  wake(&counter);
  return std::exchange(counter, value);
}

}  // namespace stand_in
