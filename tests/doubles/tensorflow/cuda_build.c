/* What TensorFlow's own CUDA build needs beyond the double, to make its devices and to let XLA
 * compile and run a function that has only custom calls and copies. None of its kernels can run. */
#pragma GCC visibility push(default)
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <library_types.h>
#pragma GCC visibility pop

#include <stdio.h>
#include <string.h>

#include "pageable.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */

#define EXPORTED __attribute__((visibility("default")))
#define MEMORY_BYTES ((size_t)8 << 30)

enum {
    /* The size of CUDA 12's cudaDeviceProp. */
    PROPERTIES_BYTES = 1032,
    /* TensorFlow takes any minor version from its own on. */
    CUDNN_MAJOR = 9,
    CUDNN_MINOR = 99
};

/* The first that TensorFlow makes. Tests hold it up. */
EXPORTED CUstream double_compute_stream;

static void *pointer_to(CUdeviceptr address)
{
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* Devices, which are like an A100 */

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    static const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 108,
        [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 65536,
        [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 << 10,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 163 << 10,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 164 << 10,
        [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 40 << 20,
        [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1410000,
        [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 1215000,
        [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120,
    };

    if (attrib >= CU_DEVICE_ATTRIBUTE_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    *pi = values[attrib];
    return CUDA_SUCCESS;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
    return (cudaError_t)cuDeviceGetAttribute(value, (CUdevice_attribute)attr, device);
}

/* Only TensorFlow's cost model and Eigen's kernels read it. */
EXPORTED cudaError_t properties_in_cuda_12(void *out,
                                           int device) __asm__("cudaGetDeviceProperties_v2");

cudaError_t properties_in_cuda_12(void *out, int device)
{
    memset(out, 0, PROPERTIES_BYTES);
    return cudaSuccess;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    *bytes = MEMORY_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    *free = *total = MEMORY_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    (void)snprintf(pciBusId, (size_t)len, "0000:%02x:00.0", dev);
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev)
{
    *canAccessPeer = 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice dev, unsigned int flags)
{
    return CUDA_SUCCESS;
}

cudaError_t cudaPeekAtLastError(void)
{
    return cudaSuccess;
}

/* Streams and memory */

CUresult cuStreamCreate(CUstream *phStream, unsigned int Flags)
{
    CUresult result = cuStreamCreateWithPriority(phStream, Flags, 0);

    if (double_compute_stream == NULL)
        double_compute_stream = *phStream;
    return result;
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    return (CUresult)cudaEventSynchronize(hEvent);
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    return (CUresult)cudaLaunchHostFunc(hStream, fn, userData);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    download_pageable(hStream, dstHost, pointer_to(srcDevice), ByteCount);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream)
{
    upload_pageable(hStream, pointer_to(dstDevice), srcHost, ByteCount);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream)
{
    return cuMemcpyAsync(dstDevice, srcDevice, ByteCount, hStream);
}

CUresult cuMemsetD32(CUdeviceptr dstDevice, unsigned int ui, size_t N)
{
    return cuMemsetD32Async(dstDevice, ui, N, NULL);
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    return cuPointerGetAttributes(1, &attribute, &data, ptr);
}

/* NVML and cuDNN, which only have to start */

EXPORTED int nvmlInit_v2(void);
EXPORTED int cudnnCreate(void **handle);
EXPORTED int cudnnDestroy(void *handle);
EXPORTED int cudnnGetProperty(libraryPropertyType type, int *value);

int nvmlInit_v2(void)
{
    return 0;
}

int cudnnCreate(void **handle)
{
    *handle = handle;
    return 0;
}

int cudnnDestroy(void *handle)
{
    return 0;
}

int cudnnGetProperty(libraryPropertyType type, int *value)
{
    *value = type == MAJOR_VERSION ? CUDNN_MAJOR : CUDNN_MINOR;
    return 0;
}

/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */
