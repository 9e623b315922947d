/* Each device's primary context, and each thread's stack of them. A real context takes hundreds of
 * megabytes, so tests ask on which devices one has ever been made. */
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <stdatomic.h>

#include "runtime.h"

enum {
    DEEPEST_STACK = 8
};

struct CUctx_st {
    atomic_bool was_made;
};

static struct CUctx_st contexts[MOST_DEVICES];
/* The top is current, and may be NULL. */
static _Thread_local CUcontext stack[DEEPEST_STACK];
static _Thread_local int top;

static CUcontext make_context(int device)
{
    atomic_store_explicit(&contexts[device].was_made, true, memory_order_relaxed);
    return &contexts[device];
}

int double_has_context(int device)
{
    return contexts[device].was_made;
}

int chosen_device(void)
{
    return stack[top] != NULL ? (int)(stack[top] - contexts) : 0;
}

void choose_device(int device)
{
    stack[top] = make_context(device);
}

int current_device(void)
{
    choose_device(chosen_device());
    return chosen_device();
}

void require_context(const char *call)
{
    REQUIRE(stack[top] != NULL, "%s was called on a thread that has no context", call);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    *pctx = make_context(dev);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    REQUIRE(double_has_context(dev), "device %d has no context to release", dev);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned int *flags, int *active)
{
    *flags = 0;
    *active = double_has_context(dev);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    *pctx = stack[top];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    *device = chosen_device();
    return stack[top] != NULL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    stack[top] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    REQUIRE(ctx != NULL && top + 1 < DEEPEST_STACK, "no context was pushed, or too many");
    stack[++top] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    REQUIRE(top > 0, "a context was popped that was never pushed");
    if (pctx != NULL)
        *pctx = stack[top];
    top--;
    return CUDA_SUCCESS;
}
