/* The whole of the module bench_cuda.so. */
#include "gpu_calls.h"

#include <cuda_runtime_api.h>
#include <stdio.h>

static const char *explain(cudaError_t error)
{
    return error == cudaSuccess ? NULL : cudaGetErrorString(error);
}

static const char *choose_name(int local_rank, int *ordinal, gpu_name *name)
{
    struct cudaDeviceProp properties;
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);

    if (error != cudaSuccess || count == 0)
        return explain(error != cudaSuccess ? error : cudaErrorNoDevice);
    *ordinal = local_rank % count;
    error = cudaGetDeviceProperties(&properties, *ordinal);
    if (error != cudaSuccess)
        return explain(error);
    (void)snprintf(name->string, sizeof name->string, "%s", properties.name);
    return explain(cudaSetDevice(*ordinal));
}

static const char *allocate(void **out, size_t bytes)
{
    return explain(cudaMalloc(out, bytes));
}

static void release(void *memory)
{
    (void)cudaFree(memory);
}

/* A copy from pageable memory may return early, and its end would then be timed. */
static const char *copy(void *to, const void *from, size_t bytes)
{
    cudaError_t error = cudaMemcpy(to, from, bytes, cudaMemcpyDefault);

    return explain(error != cudaSuccess ? error : cudaStreamSynchronize(NULL));
}

const gpu_calls roundel_gpu_calls = {sizeof(gpu_calls), choose_name, allocate, release, copy};
