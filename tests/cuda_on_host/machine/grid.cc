// Runs a grid. The first warp in line that can run does, for long or short stretches as the seed
// says, so that some warps get far ahead of others.
#include <algorithm>
#include <cstring>
#include <list>
#include <numeric>
#include <random>
#include <set>
#include <stdexcept>
#include <unordered_map>

#include "machine/machine.h"

namespace stand_in {
namespace {

struct Grid {
  const std::function<void()>& kernel;
  std::mt19937 random;
  const char* name = "";
  std::string failure;
  std::list<Block> blocks;
  std::vector<Warp*> line;
  std::unordered_map<const void*, std::vector<Thread*>> sleepers;
  std::vector<std::function<void()>> loads;
  std::vector<std::function<void()>> writes;
};

Grid* grid = nullptr;
std::list<Fiber> fibers;
std::vector<Fiber*> idle_fibers;

void run_thread() {
  grid->kernel();
  Warp& warp = *self->warp;
  if (warp.arrived != 0)
    fault(std::string("a lane ended while its warp is at ") + warp.instruction);
  warp.alive &= ~(1U << self->lane);
  warp.ready &= warp.alive;
  --warp.block->alive;
  leave_barriers(*warp.block);
}

Fiber* take_fiber() {
  if (idle_fibers.empty()) return &fibers.emplace_back(run_thread);
  Fiber* const fiber = idle_fibers.back();
  idle_fibers.pop_back();
  fiber->restart();
  return fiber;
}

void begin_block(unsigned number, size_t shared_bytes) {
  Block& block = grid->blocks.emplace_back();
  block.number = number;
  block.alive = blockDim.x;
  block.shared.resize((shared_bytes + sizeof(Block::Page) - 1) / sizeof(Block::Page));
  std::ranges::fill(std::as_writable_bytes(std::span(block.shared)), kUnwritten);
  block.published = block.shared;
  for (unsigned index = 0; index < blockDim.x / kLanes; ++index) {
    Warp& warp = block.warps.emplace_back();
    warp.block = &block;
    warp.number = index;
    warp.alive = warp.ready = ~0U;
    for (int lane = 0; lane < kLanes; ++lane) {
      Thread& thread = warp.threads[lane];
      thread.fiber = take_fiber();
      thread.warp = &warp;
      thread.lane = lane;
    }
    grid->line.insert(grid->line.begin() + grid->random() % (grid->line.size() + 1), &warp);
  }
}

void end_block(Block& block) {
  if (block.loads > 0) fault("a block ended with copies into its shared memory in flight");
  for (Warp& warp : block.warps) {
    if (!warp.products.empty()) fault("a block ended without waiting for a wgmma");
    for (Thread& thread : warp.threads) {
      if (!thread.copies.empty()) fault("a thread ended with a cp.async in flight");
      for (Store& store : thread.stores) {
        if (store.read) fault("a block ended before a copy had read its shared memory");
        grid->writes.push_back(std::move(store.write));
      }
      idle_fibers.push_back(thread.fiber);
    }
  }
  std::erase_if(grid->line, [&](const Warp* warp) { return warp->block == &block; });
  grid->blocks.remove_if([&](const Block& other) { return &other == &block; });
}

/// Each lane that is ready runs until it has to wait.
void run_lanes(Warp& warp) {
  const uint32_t shuffle = grid->random() % kLanes;
  blockIdx.x = warp.block->number;
  for (uint32_t count = 0; count < kLanes; ++count) {
    const uint32_t lane = count ^ shuffle;
    if ((warp.ready >> lane & 1) == 0) continue;
    self = &warp.threads[lane];
    threadIdx.x = warp.number * kLanes + lane;
    self->fiber->resume();
    self = nullptr;
    if (!grid->failure.empty()) fault(grid->failure);
  }
  warp.block->publish();
  if (warp.block->alive == 0) end_block(*warp.block);
}

void finish_any(std::vector<std::function<void()>>& work) {
  std::swap(work[grid->random() % work.size()], work.back());
  work.back()();
  work.pop_back();
}

[[noreturn]] void report_deadlock() {
  std::set<std::string> waits;
  for (const auto& [event, threads] : grid->sleepers) {
    for (const Thread* thread : threads) {
      waits.insert(" warp " + std::to_string(thread->warp->number) + " is at " + thread->awaited);
    }
  }
  fault(std::accumulate(waits.begin(), waits.end(), std::string("deadlock:")));
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes,
              const std::function<void()>& kernel) {
  Grid running{kernel, std::mt19937(settings.seed * 1000 + launches.size())};
  grid = &running;
  gridDim.x = blocks;
  blockDim.x = threads;
  idle_fibers.clear();
  for (Fiber& fiber : fibers) idle_fibers.push_back(&fiber);

  std::vector<unsigned> waiting(blocks);
  std::iota(waiting.begin(), waiting.end(), 0);
  std::ranges::shuffle(waiting, grid->random);
  const uint32_t stretch = 2U << grid->random() % 8;
  while (!waiting.empty() || !grid->blocks.empty()) {
    while (!waiting.empty() && std::ssize(grid->blocks) < settings.multiprocessors) {
      begin_block(waiting.back(), shared_bytes);
      waiting.pop_back();
    }
    const auto first = std::ranges::find_if(grid->line, &Warp::ready);
    if (first != grid->line.end()) {
      Warp& warp = **first;
      if (grid->random() % stretch == 0) std::rotate(first, first + 1, grid->line.end());
      run_lanes(warp);
    } else if (!grid->loads.empty()) {
      finish_any(grid->loads);
    } else {
      report_deadlock();
    }
  }
  while (!grid->writes.empty()) finish_any(grid->writes);
  launches.emplace_back(grid->name);
}

void enter(const char* kernel) { grid->name = kernel; }

void fault(const std::string& what) {
  if (self == nullptr) throw std::runtime_error(std::string(grid->name) + ": " + what);
  grid->failure = what;
  for (;;) self->fiber->pause();
}

void sleep_on(const void* event, const char* instruction) {
  grid->sleepers[event].push_back(self);
  self->awaited = instruction;
  self->warp->ready &= ~(1U << self->lane);
  self->fiber->pause();
}

void wake(const void* event) {
  const auto found = grid->sleepers.find(event);
  if (found == grid->sleepers.end()) return;
  for (const Thread* thread : found->second) thread->warp->ready |= 1U << thread->lane;
  found->second.clear();
}

void finish_late(std::function<void()> finish) { grid->loads.push_back(std::move(finish)); }

}  // namespace stand_in
