// The calls of CUDA's runtime and driver that the back end makes. There is one device, whose work
// is done when it is queued, unless it is captured: see machine/graph.h.
#pragma once

#include <array>

#include "headers/language.h"

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorNotReady };
enum CUresult { CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE };
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaMemPool_t = struct CUmemPoolHandle_st*;
using cudaUserObject_t = struct CUuserObject_st*;
using CUcontext = struct CUctx_st*;
using cuuint32_t = uint32_t;
using cuuint64_t = uint64_t;

inline constexpr cudaStream_t cudaStreamPerThread = nullptr;
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaStreamCaptureMode { cudaStreamCaptureModeRelaxed };
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrMaxSharedMemoryPerBlockOptin
};
enum {
  cudaEnableDefault,
  cudaEventDisableTiming,
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaGraphUserObjectMove,
  cudaMemAllocationTypePinned,
  cudaMemLocationTypeDevice,
  cudaMemPoolAttrReleaseThreshold,
  cudaStreamNonBlocking,
  cudaUserObjectNoDestructorSync,
};

enum cudaMemcpyKind { cudaMemcpyDeviceToDevice, cudaMemcpyDeviceToHost, cudaMemcpyHostToDevice };

struct cudaMemPoolProps {
  int allocType;
  struct {
    int type, id;
  } location;
};

inline constexpr auto kDoesNothing = [](const auto&...) { return cudaSuccess; };
inline constexpr auto cudaEventDestroy = kDoesNothing, cudaEventRecord = kDoesNothing,
                      cudaEventSynchronize = kDoesNothing, cudaGetLastError = kDoesNothing,
                      cudaGraphRetainUserObject = kDoesNothing, cudaMemPoolCreate = kDoesNothing,
                      cudaMemPoolSetAttribute = kDoesNothing, cudaSetDevice = kDoesNothing,
                      cudaStreamCreateWithFlags = kDoesNothing,
                      cudaThreadExchangeStreamCaptureMode = kDoesNothing;

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device);
cudaError_t cudaMallocFromPoolAsync(void** address, size_t bytes, cudaMemPool_t, cudaStream_t);
cudaError_t cudaFreeAsync(void* address, cudaStream_t);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, cudaStream_t);
cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t);
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, int);
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t*);
cudaError_t cudaUserObjectCreate(cudaUserObject_t*, void* data, void (*destroy)(void*), unsigned,
                                 unsigned);
cudaError_t cudaStreamGetId(cudaStream_t, unsigned long long* id);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned);
cudaError_t cudaEventQuery(cudaEvent_t);
cudaError_t cudaStreamSynchronize(cudaStream_t);
cudaError_t cudaDeviceSynchronize();
CUresult cuCtxGetCurrent(CUcontext* context);
CUresult cuCtxSetCurrent(CUcontext context);

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace stand_in {
cudaError_t allow_shared(const void* kernel, size_t bytes);
cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   const std::function<void()>& call);
}  // namespace stand_in

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, int /*attribute*/, int bytes) {
  return stand_in::allow_shared(reinterpret_cast<const void*>(kernel), bytes);
}

template <class... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const std::type_identity_t<Parameters>&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096);
  return stand_in::launch(*config, reinterpret_cast<const void*>(kernel),
                          [=] { kernel(arguments...); });
}

/// Of four axes, the innermost first. Strides count bytes.
struct alignas(64) CUtensorMap {
  std::byte* data;
  std::array<int64_t, 4> shape;
  std::array<int64_t, 4> strides;
  std::array<uint32_t, 4> box;
  uint32_t swizzle_bytes;
};

enum CUtensorMapDataType { CU_TENSOR_MAP_DATA_TYPE_UINT16 = 2 };
enum CUtensorMapSwizzle { CU_TENSOR_MAP_SWIZZLE_64B = 64, CU_TENSOR_MAP_SWIZZLE_128B = 128 };
enum CUtensorMapInterleave { CU_TENSOR_MAP_INTERLEAVE_NONE };
enum CUtensorMapL2promotion { CU_TENSOR_MAP_L2_PROMOTION_L2_128B };
enum CUtensorMapFloatOOBfill { CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE };

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType element_bytes,
                                cuuint32_t rank, void* data, const cuuint64_t* shape,
                                const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill);
