#include "fences.h"

#include <stdbool.h>
#include <stdlib.h>

struct roundel_fence {
    roundel_fence *next;
    CUevent event;
    bool is_borrowed;
};

void fence_pool_init(fence_pool *self, const cuda_device *device)
{
    *self = (fence_pool){.device = device, .mutex = PTHREAD_MUTEX_INITIALIZER};
}

void fence_pool_free(fence_pool *self)
{
    while (self->spare != NULL) {
        roundel_fence *fence = self->spare;

        self->spare = fence->next;
        (void)cuda.cuEventDestroy(fence->event);
        free(fence);
    }
}

static roundel_fence *take_spare(fence_pool *self)
{
    pthread_mutex_lock(&self->mutex);
    roundel_fence *spare = self->spare;
    if (spare != NULL)
        self->spare = spare->next;
    pthread_mutex_unlock(&self->mutex);
    return spare;
}

/* Even with a borrowed event, the stream may be made to wait later. */
static roundel_status record(roundel_fence *fence, CUstream stream, roundel_fault *fault)
{
    unsigned capture;

    if (CUDA(fault, cuStreamIsCapturing, stream, &capture) != ROUNDEL_OK)
        return fault->status;
    if (capture != DRIVER_STREAM_CAPTURE_STATUS_NONE)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "stream is being captured, and a CUDA graph cannot hold an operation that "
                    "ranks negotiate");
    if (fence->is_borrowed)
        return ROUNDEL_OK;
    if (fence->event == NULL &&
        CUDA(fault, cuEventCreate, &fence->event, DRIVER_EVENT_DISABLE_TIMING) != ROUNDEL_OK)
        return fault->status;
    return CUDA(fault, cuEventRecord, fence->event, stream);
}

roundel_status fence_create(fence_pool *self, void *stream, void *event, roundel_fence **out,
                            roundel_fault *fault)
{
    roundel_fence *fence = event == NULL ? take_spare(self) : NULL;
    roundel_status status = ROUNDEL_OK;
    cuda_scope scope;

    if (fence == NULL) {
        fence = malloc(sizeof *fence);
        if (fence == NULL)
            return fail_no_memory(fault);
        *fence = (roundel_fence){.event = event, .is_borrowed = event != NULL};
    }
    if (event == NULL || stream != NULL) {
        status = cuda_device_enter(self->device, &scope, fault);
        if (status == ROUNDEL_OK)
            status = record(fence, stream, fault);
        cuda_device_leave(&scope);
    }
    if (status == ROUNDEL_OK)
        *out = fence;
    else
        fence_release(self, fence);
    return status;
}

/* A stream that waits for an event has taken what it needs, so the event can be recorded again. */
void fence_release(fence_pool *self, roundel_fence *fence)
{
    if (fence->is_borrowed || fence->event == NULL) {
        free(fence);
        return;
    }
    pthread_mutex_lock(&self->mutex);
    fence->next = self->spare;
    self->spare = fence;
    pthread_mutex_unlock(&self->mutex);
}

roundel_status fences_wait(const cuda_device *device, const roundel_task *task,
                           roundel_fault *fault)
{
    if (cuda_device_bind(device, fault) != ROUNDEL_OK)
        return fault->status;
    for (size_t i = 0; i < task->fence_count; i++) {
        CUevent event = task->fences[i]->event;

        if ((i == 0 || event != task->fences[i - 1]->event) &&
            CUDA(fault, cuStreamWaitEvent, device->stream, event, 0) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}
