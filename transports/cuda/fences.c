/* What ties a caller's buffers and streams to the link. */
#include <stdlib.h>

#include "link.h"

roundel_status cuda_check_buffer(roundel_link *link, const void *data, roundel_fault *fault)
{
    struct cudaPointerAttributes found;

    if (CUDA(fault, cudaPointerGetAttributes, &found, data) != ROUNDEL_OK)
        return fail(fault, ROUNDEL_ERROR_INVALID, "is unknown to CUDA: %s", fault->message);
    if (found.type != cudaMemoryTypeDevice && found.type != cudaMemoryTypeManaged)
        return fail(fault, ROUNDEL_ERROR_INVALID, "is in host memory, but memory is cuda");
    if (found.type == cudaMemoryTypeDevice && found.device != link->device)
        return fail(fault, ROUNDEL_ERROR_INVALID, "is on device %d, but device is %d", found.device,
                    link->device);
    return ROUNDEL_OK;
}

static roundel_fence *take_spare(roundel_link *link)
{
    pthread_mutex_lock(&link->mutex);
    roundel_fence *spare = link->spare_fences;
    if (spare != NULL)
        link->spare_fences = spare->next;
    pthread_mutex_unlock(&link->mutex);
    return spare;
}

/* Even with a borrowed event, the stream may be made to wait later. */
static roundel_status record(roundel_fence *fence, cudaStream_t stream, roundel_fault *fault)
{
    enum cudaStreamCaptureStatus capture;

    if (CUDA(fault, cudaStreamIsCapturing, stream, &capture) != ROUNDEL_OK)
        return fault->status;
    if (capture != cudaStreamCaptureStatusNone)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "stream is being captured, and a CUDA graph cannot hold an operation that "
                    "ranks negotiate");
    if (fence->is_borrowed)
        return ROUNDEL_OK;
    if (fence->event == NULL &&
        CUDA(fault, cudaEventCreateWithFlags, &fence->event, cudaEventDisableTiming) != ROUNDEL_OK)
        return fault->status;
    return CUDA(fault, cudaEventRecord, fence->event, stream);
}

roundel_status cuda_fence(roundel_link *link, void *stream, void *event, roundel_fence **out,
                          roundel_fault *fault)
{
    roundel_fence *fence = event == NULL ? take_spare(link) : NULL;
    roundel_status status = ROUNDEL_OK;
    int home;

    if (fence == NULL) {
        fence = malloc(sizeof *fence);
        if (fence == NULL)
            return fail_no_memory(fault);
        *fence = (roundel_fence){.event = event, .is_borrowed = event != NULL};
    }
    if (event == NULL || stream != NULL) {
        status = cuda_visit(link, &home, fault);
        if (status == ROUNDEL_OK)
            status = record(fence, stream, fault);
        cuda_return(link, home);
    }
    if (status == ROUNDEL_OK)
        *out = fence;
    else
        cuda_unfence(link, fence);
    return status;
}

/* A stream that waits for an event has taken what it needs, so the event can be recorded again. */
void cuda_unfence(roundel_link *link, roundel_fence *fence)
{
    if (fence->is_borrowed || fence->event == NULL) {
        free(fence);
        return;
    }
    pthread_mutex_lock(&link->mutex);
    fence->next = link->spare_fences;
    link->spare_fences = fence;
    pthread_mutex_unlock(&link->mutex);
}

roundel_status cuda_begin(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    if (CUDA(fault, cudaSetDevice, link->device) != ROUNDEL_OK)
        return fault->status;
    for (size_t i = 0; i < task->fence_count; i++) {
        cudaEvent_t event = task->fences[i]->event;

        if ((i == 0 || event != task->fences[i - 1]->event) &&
            CUDA(fault, cudaStreamWaitEvent, link->stream, event, 0) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}
