#include "machine/graph.h"

#include <optional>
#include <utility>

#include "headers/runtime.h"

namespace {

std::optional<stand_in::Graph> captured;
unsigned long long captures = 0;

}  // namespace

void stand_in::begin_capture() {
  captured.emplace();
  ++captures;
}

stand_in::Graph stand_in::end_capture() { return *std::exchange(captured, std::nullopt); }

cudaStream_t stand_in::current_stream() {
  return captured ? reinterpret_cast<cudaStream_t>(&captured) : nullptr;
}

void stand_in::enqueue(cudaStream_t stream, std::function<void()> work) {
  stream == nullptr ? work() : captured->nodes.push_back(std::move(work));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* /*graph*/) {
  *status = stream == nullptr ? cudaStreamCaptureStatusNone : cudaStreamCaptureStatusActive;
  *id = stream == nullptr ? 0 : captures;
  return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* /*object*/, void* data, void (*destroy)(void*),
                                 unsigned /*count*/, unsigned /*flags*/) {
  captured->objects.emplace_back(data, destroy);
  return cudaSuccess;
}

// A capture cannot be waited for.
cudaError_t cudaDeviceSynchronize() { return cudaStreamSynchronize(stand_in::current_stream()); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return stream == nullptr ? cudaSuccess : cudaErrorInvalidValue;
}
