/* The whole of the module bench_cuda.so. */
#include "gpu_calls.h"

#include "cuda_driver.h"

static roundel_fault fault;

static const char *explain(roundel_status status)
{
    return status == ROUNDEL_OK ? NULL : fault.message;
}

static const char *choose_name(int local_rank, int *ordinal, gpu_name *name)
{
    CUcontext context;
    int count = 0;
    int device;

    if (cuda_driver_load(&fault) != ROUNDEL_OK ||
        CUDA(&fault, cuDeviceGetCount, &count) != ROUNDEL_OK)
        return fault.message;
    *ordinal = count > 0 ? local_rank % count : 0;
    if (CUDA(&fault, cuDeviceGet, &device, *ordinal) != ROUNDEL_OK ||
        CUDA(&fault, cuDeviceGetName, name->string, sizeof name->string, device) != ROUNDEL_OK ||
        CUDA(&fault, cuDevicePrimaryCtxRetain, &context, device) != ROUNDEL_OK)
        return fault.message;
    return explain(CUDA(&fault, cuCtxSetCurrent, context));
}

static const char *allocate(void **out, size_t bytes)
{
    CUdeviceptr address = 0;
    roundel_status status = bytes > 0 ? CUDA(&fault, cuMemAlloc, &address, bytes) : ROUNDEL_OK;

    *out = cuda_pointer(address);
    return explain(status);
}

static void release(void *memory)
{
    if (memory != NULL)
        (void)cuda.cuMemFree(cuda_address(memory));
}

/* A copy from pageable memory may return early, and its end would then be timed. */
static const char *copy(void *to, const void *from, size_t bytes)
{
    if (bytes > 0 &&
        CUDA(&fault, cuMemcpy, cuda_address(to), cuda_address(from), bytes) != ROUNDEL_OK)
        return fault.message;
    return explain(CUDA(&fault, cuStreamSynchronize, NULL));
}

const gpu_calls roundel_gpu_calls = {sizeof(gpu_calls), choose_name, allocate, release, copy};
