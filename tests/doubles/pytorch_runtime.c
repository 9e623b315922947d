/* The rest of the runtime that PyTorch calls, so that its CUDA build runs with the double
 * preloaded. Its own kernels cannot run, and tests/python/cpu_kernels.py stands in for them. */
#include <dlfcn.h>

#include "runtime.h"

#pragma GCC visibility push(default)

/* What nvcc's code calls. No header for C declares these, and none of their arguments matter. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define ANSWERS(result, name, answer)                                                              \
    result name(void);                                                                             \
    result name(void)                                                                              \
    {                                                                                              \
        return answer;                                                                             \
    }

static void *module;

ANSWERS(void **, __cudaRegisterFatBinary, &module)
ANSWERS(int, __cudaRegisterFatBinaryEnd, 0)
ANSWERS(int, __cudaUnregisterFatBinary, 0)
ANSWERS(int, __cudaRegisterFunction, 0)
ANSWERS(int, __cudaRegisterVar, 0)
/* A launch that is refused here leaves an error, which PyTorch raises. */
ANSWERS(cudaError_t, __cudaPushCallConfiguration, failure(cudaErrorInvalidDeviceFunction))
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#pragma GCC visibility pop

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    return cudaRuntimeGetVersion(driverVersion);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned int cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus)
{
    (void)cudaVersion, (void)flags;
    *funcPtr = dlsym(RTLD_DEFAULT, symbol);
    if (driverStatus != NULL)
        *driverStatus =
            *funcPtr != NULL ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned int flags)
{
    REQUIRE(flags == cudaEventRecordDefault, "a record outside a capture has flags %#x", flags);
    return cudaEventRecord(event, stream);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     enum cudaStreamCaptureStatus *captureStatus_out,
                                     unsigned long long *id_out, cudaGraph_t *graph_out,
                                     const cudaGraphNode_t **dependencies_out,
                                     const cudaGraphEdgeData **edgeData_out,
                                     size_t *numDependencies_out)
{
    (void)graph_out, (void)dependencies_out, (void)edgeData_out;
    if (id_out != NULL)
        *id_out = 0;
    if (numDependencies_out != NULL)
        *numDependencies_out = 0;
    return cudaStreamIsCapturing(stream, captureStatus_out);
}

/* DDP logs these times. The double has none worth giving. */
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    *ms = 0;
    return cudaEventQuery(start) != cudaSuccess ? cudaErrorNotReady : cudaEventQuery(end);
}
