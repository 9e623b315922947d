/* The driver's interface, over the same streams and memory as the runtime's. Unlike the runtime, it
 * never makes a context of its own accord. */
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <stdio.h>
#include <string.h>

#include "runtime.h"

/* The runtime's codes that the double gives are the driver's too. */
#define BY_RUNTIME(call) (name_outer_call(__func__), end_call(call))
#define IN_CONTEXT(call) (require_context(__func__), BY_RUNTIME(call))

static CUresult end_call(cudaError_t error)
{
    name_outer_call(NULL);
    (void)cudaGetLastError();
    return (CUresult)error;
}

static void *pointer_to(CUdeviceptr address)
{
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

CUresult cuInit(unsigned int Flags)
{
    int count;

    REQUIRE(Flags == 0, "cuInit was given flags");
    return BY_RUNTIME(cudaGetDeviceCount(&count));
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    *driverVersion = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = cudaGetErrorString((cudaError_t)error);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    return BY_RUNTIME(cudaGetDeviceCount(count));
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    struct cudaDeviceProp properties;

    *device = ordinal;
    return BY_RUNTIME(cudaGetDeviceProperties(&properties, ordinal));
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    struct cudaDeviceProp properties = {0};
    CUresult result = BY_RUNTIME(cudaGetDeviceProperties(&properties, dev));

    (void)snprintf(name, (size_t)len, "%s", properties.name);
    return result;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    struct cudaDeviceProp properties = {0};
    CUresult result = BY_RUNTIME(cudaGetDeviceProperties(&properties, dev));

    *uuid = properties.uuid;
    return result;
}

CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    return IN_CONTEXT(cudaDeviceGetStreamPriorityRange(leastPriority, greatestPriority));
}

CUresult cuCtxSynchronize(void)
{
    return IN_CONTEXT(cudaDeviceSynchronize());
}

/* Streams and events */

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned int flags, int priority)
{
    return IN_CONTEXT(cudaStreamCreateWithPriority(phStream, flags, priority));
}

CUresult cuStreamDestroy(CUstream hStream)
{
    return BY_RUNTIME(cudaStreamDestroy(hStream));
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    enum cudaStreamCaptureStatus status;
    CUresult result = IN_CONTEXT(cudaStreamIsCapturing(hStream, &status));

    *captureStatus = (CUstreamCaptureStatus)status;
    return result;
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    return IN_CONTEXT(cudaLaunchHostFunc(hStream, fn, userData));
}

CUresult cuStreamQuery(CUstream hStream)
{
    return IN_CONTEXT(cudaStreamQuery(hStream));
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    return IN_CONTEXT(cudaStreamSynchronize(hStream));
}

/* A test can leave out the waits of Roundel's streams or of its callers', to show that it notices.
 */
CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned int Flags)
{
    bool is_roundels = stream_has_greatest_priority(stream_named(hStream, __func__));

    if (is_dropped(is_roundels ? "fences" : "holds"))
        return CUDA_SUCCESS;
    return IN_CONTEXT(cudaStreamWaitEvent(hStream, hEvent, Flags));
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    enum cudaStreamCaptureMode exchanged = (enum cudaStreamCaptureMode) * mode;
    CUresult result = BY_RUNTIME(cudaThreadExchangeStreamCaptureMode(&exchanged));

    *mode = (CUstreamCaptureMode)exchanged;
    return result;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned int Flags)
{
    return IN_CONTEXT(cudaEventCreateWithFlags(phEvent, Flags));
}

CUresult cuEventDestroy(CUevent hEvent)
{
    return BY_RUNTIME(cudaEventDestroy(hEvent));
}

CUresult cuEventQuery(CUevent hEvent)
{
    return BY_RUNTIME(cudaEventQuery(hEvent));
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    return IN_CONTEXT(cudaEventRecord(hEvent, hStream));
}

/* Memory */

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    void *memory = NULL;
    CUresult result = IN_CONTEXT(cudaMalloc(&memory, bytesize));

    REQUIRE(bytesize > 0, "cuMemAlloc was asked for no bytes");
    *dptr = (CUdeviceptr)memory;
    return result;
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    void *memory = NULL;

    if (setting("DOUBLE_NO_POOLS", 0))
        return CUDA_ERROR_NOT_SUPPORTED;

    CUresult result = IN_CONTEXT(cudaMallocAsync(&memory, bytesize, hStream));
    *dptr = (CUdeviceptr)memory;
    return result;
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    return IN_CONTEXT(cudaFree(pointer_to(dptr)));
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    return IN_CONTEXT(cudaFreeAsync(pointer_to(dptr), hStream));
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags)
{
    return IN_CONTEXT(cudaHostAlloc(pp, bytesize, Flags));
}

CUresult cuMemFreeHost(void *p)
{
    return IN_CONTEXT(cudaFreeHost(p));
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    return IN_CONTEXT(cudaMemcpy(pointer_to(dst), pointer_to(src), ByteCount, cudaMemcpyDefault));
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    REQUIRE(ByteCount == 0 || (space_of(pointer_to(dst)) != SPACE_PAGEABLE &&
                               space_of(pointer_to(src)) != SPACE_PAGEABLE),
            "cuMemcpyAsync was given pageable memory, for which CUDA may block");
    return IN_CONTEXT(
        cudaMemcpyAsync(pointer_to(dst), pointer_to(src), ByteCount, cudaMemcpyDefault, hStream));
}

typedef struct word_fill {
    unsigned value;
    size_t count;
} word_fill;

static void fill_words(void *contents, const void *argument)
{
    const word_fill *fill = argument;

    for (size_t i = 0; i < fill->count; i++)
        ((unsigned *)contents)[i] = fill->value;
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned int ui, size_t N, CUstream hStream)
{
    require_context(__func__);
    REQUIRE(dstDevice % sizeof ui == 0, "cuMemsetD32Async was given memory that is not aligned");
    double_launch(hStream, fill_words, pointer_to(dstDevice), N * sizeof ui, &(word_fill){ui, N},
                  sizeof(word_fill));
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned int numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr)
{
    struct cudaPointerAttributes found = attributes_of(pointer_to(ptr));

    for (unsigned i = 0; i < numAttributes; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)data[i] = (unsigned)found.type;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)data[i] = found.device;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED)
            *(unsigned *)data[i] = 0;
        else
            broken("the double does not know pointer attribute %d", (int)attributes[i]);
    }
    return CUDA_SUCCESS;
}
