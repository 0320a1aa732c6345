// What tests may choose about the stand-in, and learn from it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace stand_in {

struct Settings {
  uint32_t seed = 0;  ///< Of the order in which blocks, warps, lanes and copies go.
  int multiprocessors = 2;
  int compute_capability = 90;  ///< 80, 86 or 90.

  /// A mistake to put into the kernels, to show that it is caught: the name of a wait or fence
  /// that is then left out, or "swizzle", which gives tensor maps half the width.
  std::string mistake;

  /// Limits it to one barrier. An mbarrier counts in order of `init`, and a wait for cp.async in
  /// the order in which a thread comes to it.
  int mistaken_barrier = -1;
};

inline Settings settings;

/// The names of the kernels that have run.
inline std::vector<std::string> launches;

inline bool is_mistaken(const char* what, int barrier = -1) {
  return !settings.mistake.empty() && settings.mistake == what &&
         (settings.mistaken_barrier < 0 || settings.mistaken_barrier == barrier);
}

/// The stream that calls are said to be on, and whether the others are said to have work left.
inline uint64_t stream_id = 0;
inline bool others_are_busy = false;

/// The blocks of device memory that have not been freed.
size_t allocated_blocks();

}  // namespace stand_in
