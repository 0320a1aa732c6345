// A cache's steps in a CUDA graph. Each sample is given pages ahead of time, so that a replay needs
// only to count on the device. The host catches up at its next call.
#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "cache/pool.h"

namespace maskfuse::cache {

struct State;
struct Step;

class Replay {
 public:
  /// Gives each sample room for `tokens`. False if earlier graphs for this batch no longer serve.
  bool reserve(std::string_view call, State& state, Memory& memory, int64_t tokens);

  /// Takes in what replays have done. Throws, once, if one of them found no room.
  void catch_up(std::string_view call, State& state);

  /// Replays stall from now until the next `reserve`.
  void stop();

  /// Captures the start of a step.
  void advance(State& state, Memory& memory, Step& step);

  /// Captures the planning of `rule` for each sample's last `queries` tokens.
  Mask mask(State& state, Memory& memory, const Mask& rule, int64_t queries);

  /// Captures attention over a layer's pages, under such a mask.
  void attend(Memory& memory, const ConstView& q, const Pair& pool, const Mask& mask,
              const View& out, Options options, const std::optional<View>& lse);

 private:
  /// What the graphs for one batch size hold.
  struct Graphs {
    std::shared_ptr<Stepper> stepper;
    int64_t pages = 0;  ///< Of a sample, at most.
    int64_t moves = 0;  ///< The pool's.
  };

  /// Reserves what is left of the cache's capacity, unless there is room already.
  void start_capture(std::string_view call, State& state, Memory& memory);

  std::map<int64_t, Graphs> by_batch_;
  Stepper* running_ = nullptr;  // The one that has room.
  int64_t room_ = 0;
  int64_t counted_ = 0;        // The tokens that the host knows of.
  int64_t captured_rows_ = 0;  // Of the last step, if it was captured.
};

}  // namespace maskfuse::cache
