#include "backends/cuda/runtime/session.h"

#include <stdexcept>

#include "backends/cuda/runtime/pool.h"
#include "core/text.h"

namespace maskfuse::cuda {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  fail<std::runtime_error>("maskfuse: CUDA failed while ", doing, ": ", cudaGetErrorString(status));
}

void* driver_function(const char* name) {
  constexpr unsigned kVersion = 12000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, kVersion, cudaEnableDefault),
        "loading the driver");
  if (function == nullptr) fail<std::runtime_error>("maskfuse: the CUDA driver lacks ", name);
  return function;
}

Session::Session(Device device, const Context& context) : context_(context) {
  // The context is put back, not the device: selecting a device that the thread never used would
  // take memory on it.
  static const auto get_context =
      reinterpret_cast<decltype(&cuCtxGetCurrent)>(driver_function("cuCtxGetCurrent"));
  get_context(&outer_);
  check(cudaSetDevice(device.cuda), "selecting the arrays' device");

  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;  // NOLINT(google-runtime-int): CUDA's type.
  check(cudaStreamGetCaptureInfo(stream(), &status, &id, &graph_), "inspecting the stream");
  const bool capturing = status != cudaStreamCaptureStatusNone;
  if (!capturing) check(cudaStreamGetId(stream(), &id), "inspecting the stream");
  queue_ = {device.cuda, capturing, id};
}

Session::~Session() {
  Pool::of(queue_.device).note_work(queue_, stream());
  kept_.clear();
  static const auto set_context =
      reinterpret_cast<decltype(&cuCtxSetCurrent)>(driver_function("cuCtxSetCurrent"));
  if (outer_ != nullptr) set_context(outer_);
}

int Session::attribute(cudaDeviceAttr which) const {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, queue_.device), "inspecting the device");
  return value;
}

std::shared_ptr<void> Session::allocate(size_t bytes) {
  if (bytes == 0) return nullptr;
  if (context_.allocate) return context_.allocate(bytes);
  auto memory = Pool::of(queue_.device).allocate(queue_, stream(), bytes);
  if (queue_.capturing) keep(memory);
  return memory;
}

std::shared_ptr<void> Session::upload(std::span<const std::byte> bytes, size_t size) {
  if (size == 0) return nullptr;
  if (queue_.capturing || !context_.allocate || !context_.allocates_plans) {
    return Pool::of(queue_.device).allocate(queue_, stream(), size, bytes);
  }
  auto memory = context_.allocate(size);
  copy_to_device(memory.get(), bytes, stream());
  return memory;
}

void Session::keep(std::shared_ptr<void> memory) {
  if (!queue_.capturing) return hold(std::move(memory));
  using Hold = std::shared_ptr<void>;
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(
            &object, new Hold(std::move(memory)),
            [](void* hold) { delete static_cast<Hold*>(hold); }, 1, cudaUserObjectNoDestructorSync),
        "tying a plan to the graph");
  check(cudaGraphRetainUserObject(graph_, object, 1, cudaGraphUserObjectMove),
        "tying a plan to the graph");
}

}  // namespace maskfuse::cuda
