/* NVIDIA's driver, loaded at run time. Its interface is the same for CUDA 12 and 13, and a
 * program's streams and events are the driver's own. So one binary serves both, and builds without
 * a toolkit.
 *
 * A test compares all that is declared here with cuda.h. */
#ifndef SUPPORT_CUDA_DRIVER_H
#define SUPPORT_CUDA_DRIVER_H

#include <stdbool.h>
#include <stddef.h>

#include "fault.h"

typedef struct CUctx_st *CUcontext;
typedef struct CUevent_st *CUevent;
typedef struct CUfunc_st *CUfunction;
typedef struct CUmod_st *CUmodule;
typedef struct CUstream_st *CUstream;
struct CUuuid_st;
typedef unsigned long long CUdeviceptr;
typedef unsigned cuda_result;

/* Each name is cuda.h's without its prefix. */
#define CUDA_CONSTANTS(X)                                                                          \
    X(CUDA_, SUCCESS, 0)                                                                           \
    X(CUDA_, ERROR_OUT_OF_MEMORY, 2)                                                               \
    X(CUDA_, ERROR_NOT_READY, 600)                                                                 \
    X(CUDA_, ERROR_NOT_SUPPORTED, 801)                                                             \
    X(CU_, EVENT_DISABLE_TIMING, 2)                                                                \
    X(CU_, MEMORYTYPE_DEVICE, 2)                                                                   \
    X(CU_, POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                       \
    X(CU_, POINTER_ATTRIBUTE_IS_MANAGED, 8)                                                        \
    X(CU_, POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                    \
    X(CU_, STREAM_CAPTURE_MODE_RELAXED, 2)                                                         \
    X(CU_, STREAM_CAPTURE_STATUS_NONE, 0)                                                          \
    X(CU_, STREAM_NON_BLOCKING, 1)

enum {
#define X(prefix, name, value) DRIVER_##name = (value),
    CUDA_CONSTANTS(X)
#undef X
};

/* The name, the suffix of its symbol, and the parameters. */
#define CUDA_FUNCTIONS(X)                                                                          \
    X(cuCtxGetStreamPriorityRange, , int *, int *)                                                 \
    X(cuCtxPopCurrent, _v2, CUcontext *)                                                           \
    X(cuCtxPushCurrent, _v2, CUcontext)                                                            \
    X(cuCtxSetCurrent, , CUcontext)                                                                \
    X(cuDeviceGet, , int *, int)                                                                   \
    X(cuDeviceGetCount, , int *)                                                                   \
    X(cuDeviceGetName, , char *, int, int)                                                         \
    X(cuDeviceGetUuid, _v2, struct CUuuid_st *, int)                                               \
    X(cuDevicePrimaryCtxRelease, _v2, int)                                                         \
    X(cuDevicePrimaryCtxRetain, , CUcontext *, int)                                                \
    X(cuDriverGetVersion, , int *)                                                                 \
    X(cuEventCreate, , CUevent *, unsigned)                                                        \
    X(cuEventDestroy, _v2, CUevent)                                                                \
    X(cuEventQuery, , CUevent)                                                                     \
    X(cuEventRecord, , CUevent, CUstream)                                                          \
    X(cuGetErrorString, , cuda_result, const char **)                                              \
    X(cuInit, , unsigned)                                                                          \
    X(cuLaunchKernel, , CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,    \
      unsigned, CUstream, void **, void **)                                                        \
    X(cuMemAlloc, _v2, CUdeviceptr *, size_t)                                                      \
    X(cuMemAllocAsync, , CUdeviceptr *, size_t, CUstream)                                          \
    X(cuMemFree, _v2, CUdeviceptr)                                                                 \
    X(cuMemFreeAsync, , CUdeviceptr, CUstream)                                                     \
    X(cuMemFreeHost, , void *)                                                                     \
    X(cuMemHostAlloc, , void **, size_t, unsigned)                                                 \
    X(cuMemcpy, , CUdeviceptr, CUdeviceptr, size_t)                                                \
    X(cuMemcpyAsync, , CUdeviceptr, CUdeviceptr, size_t, CUstream)                                 \
    X(cuMemsetD32Async, , CUdeviceptr, unsigned, size_t, CUstream)                                 \
    X(cuModuleGetFunction, , CUfunction *, CUmodule, const char *)                                 \
    X(cuModuleLoadData, , CUmodule *, const void *)                                                \
    X(cuPointerGetAttributes, , unsigned, unsigned *, void **, CUdeviceptr)                        \
    X(cuStreamCreateWithPriority, , CUstream *, unsigned, int)                                     \
    X(cuStreamDestroy, _v2, CUstream)                                                              \
    X(cuStreamIsCapturing, , CUstream, unsigned *)                                                 \
    X(cuStreamQuery, , CUstream)                                                                   \
    X(cuStreamSynchronize, , CUstream)                                                             \
    X(cuStreamWaitEvent, , CUstream, CUevent, unsigned)                                            \
    X(cuThreadExchangeStreamCaptureMode, , unsigned *)

typedef struct cuda_functions {
#define X(name, suffix, ...) cuda_result (*name)(__VA_ARGS__);
    CUDA_FUNCTIONS(X)
#undef X
} cuda_functions;

/* It is whole once cuda_driver_load() has succeeded, and never changes afterwards. */
extern cuda_functions cuda;

/* Loads and starts the driver, which makes no context. A failure says what to install. Any thread.
 */
roundel_status cuda_driver_load(roundel_fault *fault);

roundel_status cuda_check(cuda_result code, const char *function, roundel_fault *fault);
#define CUDA(fault, function, ...) cuda_check(cuda.function(__VA_ARGS__), #function, fault)

/* The driver takes any address as a number. */
static inline CUdeviceptr cuda_address(const void *pointer)
{
    return (CUdeviceptr)(size_t)pointer;
}

static inline void *cuda_pointer(CUdeviceptr address)
{
    return (void *)(size_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

#endif
