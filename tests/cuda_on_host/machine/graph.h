// Capture and replay. Work on the one stream that captures is kept, and work on any other is done.
#pragma once

#include <functional>
#include <memory>
#include <vector>

struct CUstream_st;

namespace stand_in {

struct Graph {
  std::vector<std::function<void()>> nodes;
  std::vector<std::shared_ptr<void>> objects;

  void replay() const {
    for (const auto& node : nodes) node();
  }
};

void begin_capture();
Graph end_capture();

/// The stream that is capturing, or else the default one.
CUstream_st* current_stream();

void enqueue(CUstream_st* stream, std::function<void()> work);

}  // namespace stand_in
