#include "headers/runtime.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <span>
#include <string_view>

#include "core/portable.h"
#include "machine/graph.h"
#include "machine/settings.h"

using maskfuse::round_up;
using stand_in::settings;

namespace {

constexpr size_t kDefaultSharedBytes = 48 * 1024;
std::map<const void*, size_t> allowed_shared_bytes;
std::map<void*, std::span<std::byte>> mappings;

size_t most_shared_bytes() {
  return std::map<int, size_t>{{80, 163}, {86, 99}, {90, 227}}.at(settings.compute_capability) *
         1024;
}

}  // namespace

cudaError_t stand_in::allow_shared(const void* kernel, size_t bytes) {
  if (bytes > most_shared_bytes()) return cudaErrorInvalidValue;
  allowed_shared_bytes[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t stand_in::launch(const cudaLaunchConfig_t& config, const void* kernel,
                             const std::function<void()>& call) {
  const unsigned threads = config.blockDim.x;
  if (config.gridDim.x == 0 || threads == 0 || threads > 1024 || threads % kLanes != 0 ||
      config.dynamicSmemBytes > std::max(kDefaultSharedBytes, allowed_shared_bytes[kernel])) {
    return cudaErrorInvalidValue;
  }
  enqueue(config.stream,
          [=] { run_grid(config.gridDim.x, threads, config.dynamicSmemBytes, call); });
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t /*status*/) { return "invalid argument"; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  if (which == cudaDevAttrMultiProcessorCount) *value = settings.multiprocessors;
  if (which == cudaDevAttrComputeCapabilityMajor) *value = settings.compute_capability / 10;
  if (which == cudaDevAttrMaxSharedMemoryPerBlockOptin) *value = most_shared_bytes();
  return cudaSuccess;
}

/// The memory ends at a page that may not be touched.
cudaError_t cudaMallocFromPoolAsync(void** address, size_t bytes, cudaMemPool_t, cudaStream_t) {
  const size_t page = getpagesize();
  const size_t usable = round_up(bytes, page);
  void* const pages =
      mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return cudaErrorInvalidValue;
  const std::span mapping(static_cast<std::byte*>(pages), usable + page);
  std::ranges::fill(mapping.first(usable), stand_in::kUnwritten);
  mprotect(&mapping[usable], page, PROT_NONE);
  *address = &mapping[usable - round_up<size_t>(bytes, 256)];
  mappings[*address] = mapping;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t) {
  const auto mapping = mappings.extract(address);
  if (mapping.empty()) return cudaErrorInvalidValue;
  munmap(mapping.mapped().data(), mapping.mapped().size());
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int /*kind*/,
                            cudaStream_t stream) {
  stand_in::enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  stand_in::enqueue(stream, [=] { std::memset(address, value, bytes); });
  return cudaSuccess;
}

size_t stand_in::allocated_blocks() { return mappings.size(); }

cudaError_t cudaStreamGetId(cudaStream_t, unsigned long long* id) {
  *id = stand_in::stream_id;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = reinterpret_cast<cudaEvent_t>(&stand_in::others_are_busy);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return *reinterpret_cast<bool*>(event) ? cudaErrorNotReady : cudaSuccess;
}

CUresult cuCtxGetCurrent(CUcontext* /*context*/) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext /*context*/) { return CUDA_SUCCESS; }

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType element_bytes,
                                cuuint32_t rank, void* data, const cuuint64_t* shape,
                                const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  bool valid =
      rank == 4 && reinterpret_cast<uintptr_t>(data) % 16 == 0 && box[0] * element_bytes == swizzle;
  *map = {.data = static_cast<std::byte*>(data), .swizzle_bytes = swizzle};
  for (int axis = 0; valid && axis < 4; ++axis) {
    map->shape[axis] = shape[axis];
    map->strides[axis] = axis == 0 ? uint64_t{element_bytes} : strides[axis - 1];
    map->box[axis] = box[axis];
    valid = shape[axis] - 1 < uint64_t{1} << 32 && box[axis] - 1 < 256 && steps[axis] == 1 &&
            (axis == 0 || (strides[axis - 1] % 16 == 0 && strides[axis - 1] >> 40 == 0));
  }
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, int) {
  std::map<std::string_view, void*> functions = {
      {"cuCtxGetCurrent", reinterpret_cast<void*>(cuCtxGetCurrent)},
      {"cuCtxSetCurrent", reinterpret_cast<void*>(cuCtxSetCurrent)},
      {"cuTensorMapEncodeTiled", reinterpret_cast<void*>(cuTensorMapEncodeTiled)}};
  *function = functions[name];
  return cudaSuccess;
}
