#include "copies.h"

#include <string.h>

#include "clock.h"
#include "fences.h"
#include "macros.h"

enum {
    BOUNCE_BYTES = 2 << 20
};

void copier_init(copier *self, const cuda_device *device, worker *worker, stream_check *check,
                 void *check_user)
{
    *self = (copier){.device = device, .worker = worker, .check = check, .check_user = check_user};
}

void copier_free(copier *self)
{
    for (size_t i = 0; i < COUNT_OF(self->buffers); i++) {
        const bounce_buffer *each = &self->buffers[i];

        /* Freeing the memory waits for the stream, which after a failure may never move again. */
        if (each->memory != NULL &&
            (each->used == NULL || cudaEventQuery(each->used) == cudaSuccess))
            (void)cudaFreeHost(each->memory);
        if (each->used != NULL)
            (void)cudaEventDestroy(each->used);
    }
}

/* A place in a row of pieces. */
typedef struct cursor {
    const roundel_piece *piece;
    const roundel_piece *end;
    int64_t offset;
} cursor;

static cursor start_of(const roundel_piece *row, size_t width)
{
    return (cursor){row, width > 0 ? row + width : row, 0};
}

static bool has_more(const cursor *at)
{
    return at->piece != at->end;
}

typedef enum direction {
    HOST_TO_BOUNCE,
    BOUNCE_TO_DEVICE,
    DEVICE_TO_BOUNCE,
    BOUNCE_TO_HOST
} direction;

/* Moves as much as a bounce buffer holds, and the cursor with it. */
static roundel_status copy_chunk(copier *self, direction how, const bounce_buffer *via, cursor *at,
                                 roundel_fault *fault)
{
    bool fills = how == HOST_TO_BOUNCE || how == DEVICE_TO_BOUNCE;
    bool uses_device = how == BOUNCE_TO_DEVICE || how == DEVICE_TO_BOUNCE;

    for (int64_t used = 0; used < BOUNCE_BYTES && has_more(at);) {
        int64_t bytes = MIN(at->piece->bytes - at->offset, BOUNCE_BYTES - used);
        char *in_tensor = (char *)at->piece->data + at->offset;
        char *in_buffer = via->memory + used;
        char *to = fills ? in_buffer : in_tensor;
        const char *from = fills ? in_tensor : in_buffer;

        if (!uses_device)
            memcpy(to, from, (size_t)bytes);
        else if (CUDA(fault, cudaMemcpyAsync, to, from, (size_t)bytes, cudaMemcpyDefault,
                      self->device->stream) != ROUNDEL_OK)
            return fault->status;
        used += bytes;
        at->offset += bytes;
        if (at->offset == at->piece->bytes)
            *at = (cursor){at->piece + 1, at->end, 0};
    }
    return uses_device ? CUDA(fault, cudaEventRecord, via->used, self->device->stream) : ROUNDEL_OK;
}

/* There is no deadline: the stream waits for the caller's own work, or for a watched collective. */
static roundel_status await(copier *self, const bounce_buffer *via, roundel_fault *fault)
{
    double since = clock_now();
    cudaError_t state;

    while ((state = cudaEventQuery(via->used)) == cudaErrorNotReady) {
        worker_unlock_subject(self->worker);
        clock_sleep(cuda_poll_interval(since));
        roundel_status status =
            self->check != NULL ? self->check(self->check_user, fault) : ROUNDEL_OK;
        if (!worker_lock_subject(self->worker))
            return fail(fault, ROUNDEL_ERROR_PEER_LOST, "the group has failed");
        if (status != ROUNDEL_OK)
            return status;
    }
    return cuda_check(state, "a copy", fault);
}

static roundel_status begin_copies(copier *self, const roundel_task *task, roundel_fault *fault)
{
    if (fences_wait(self->device, task, fault) != ROUNDEL_OK)
        return fault->status;
    for (bounce_buffer *each = self->buffers; each < self->buffers + 2 && each->used == NULL;
         each++) {
        if (CUDA(fault, cudaHostAlloc, (void **)&each->memory, BOUNCE_BYTES,
                 cudaHostAllocDefault) != ROUNDEL_OK ||
            CUDA(fault, cudaEventCreateWithFlags, &each->used, cudaEventDisableTiming) !=
                ROUNDEL_OK)
            return fault->status;
        self->pinned_bytes += BOUNCE_BYTES;
    }
    return ROUNDEL_OK;
}

roundel_status copier_download(copier *self, const roundel_task *task, roundel_fault *fault)
{
    cursor from = start_of(task->inputs, task->width);
    cursor to = start_of(task->outputs, task->width);

    if (begin_copies(self, task, fault) != ROUNDEL_OK ||
        copy_chunk(self, DEVICE_TO_BOUNCE, &self->buffers[0], &from, fault) != ROUNDEL_OK)
        return fault->status;
    for (int turn = 0; has_more(&to); turn ^= 1) {
        if (copy_chunk(self, DEVICE_TO_BOUNCE, &self->buffers[turn ^ 1], &from, fault) !=
                ROUNDEL_OK ||
            await(self, &self->buffers[turn], fault) != ROUNDEL_OK ||
            copy_chunk(self, BOUNCE_TO_HOST, &self->buffers[turn], &to, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

roundel_status copier_upload(copier *self, const roundel_task *task, roundel_fault *fault)
{
    cursor from = start_of(task->inputs, task->width);
    cursor to = start_of(task->outputs, task->width);
    int turn = 0;

    if (begin_copies(self, task, fault) != ROUNDEL_OK)
        return fault->status;
    for (; has_more(&to); turn ^= 1) {
        if (await(self, &self->buffers[turn], fault) != ROUNDEL_OK ||
            copy_chunk(self, HOST_TO_BOUNCE, &self->buffers[turn], &from, fault) != ROUNDEL_OK ||
            copy_chunk(self, BOUNCE_TO_DEVICE, &self->buffers[turn], &to, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return await(self, &self->buffers[turn ^ 1], fault);
}
