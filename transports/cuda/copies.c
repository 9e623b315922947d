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

static roundel_status make_buffer(copier *self, bounce_buffer *out, size_t bytes,
                                  roundel_fault *fault)
{
    if (CUDA(fault, cuMemHostAlloc, (void **)&out->memory, bytes, 0) != ROUNDEL_OK ||
        CUDA(fault, cuEventCreate, &out->used, DRIVER_EVENT_DISABLE_TIMING) != ROUNDEL_OK)
        return fault->status;
    self->pinned_bytes += bytes;
    return ROUNDEL_OK;
}

/* Freeing the memory waits for the stream, which after a failure may never move again. */
static void free_buffer(const bounce_buffer *self)
{
    if (self->memory != NULL &&
        (self->used == NULL || cuda.cuEventQuery(self->used) == DRIVER_SUCCESS))
        (void)cuda.cuMemFreeHost(self->memory);
    if (self->used != NULL)
        (void)cuda.cuEventDestroy(self->used);
}

void copier_free(copier *self)
{
    free_buffer(&self->buffers[0]);
    free_buffer(&self->buffers[1]);
    free_buffer(&self->pool);
}

roundel_status copier_pin(copier *self, roundel_piece *memory, roundel_fault *fault)
{
    if (cuda_device_bind(self->device, fault) != ROUNDEL_OK ||
        make_buffer(self, &self->pool, (size_t)memory->bytes, fault) != ROUNDEL_OK)
        return fault->status;
    self->pool_bytes = (size_t)memory->bytes;
    memory->data = self->pool.memory;
    return ROUNDEL_OK;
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
        else if (CUDA(fault, cuMemcpyAsync, cuda_address(to), cuda_address(from), (size_t)bytes,
                      self->device->stream) != ROUNDEL_OK)
            return fault->status;
        used += bytes;
        at->offset += bytes;
        if (at->offset == at->piece->bytes)
            *at = (cursor){at->piece + 1, at->end, 0};
    }
    return uses_device ? CUDA(fault, cuEventRecord, via->used, self->device->stream) : ROUNDEL_OK;
}

/* There is no deadline: the stream waits for the caller's own work, or for a watched collective. */
static roundel_status await(copier *self, const bounce_buffer *via, roundel_fault *fault)
{
    double since = clock_now();
    cuda_result state;

    while ((state = cuda.cuEventQuery(via->used)) == DRIVER_ERROR_NOT_READY) {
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

static bool is_in_pool(const copier *self, const roundel_piece *row, size_t width)
{
    for (size_t i = 0; i < width; i++) {
        if ((uintptr_t)row[i].data - (uintptr_t)self->pool.memory >= self->pool_bytes)
            return false;
    }
    return self->pool_bytes > 0;
}

static roundel_status copy_directly(copier *self, const roundel_task *task, roundel_fault *fault)
{
    CUstream stream = self->device->stream;

    if (fences_wait(self->device, task, fault) != ROUNDEL_OK)
        return fault->status;
    for (size_t i = 0; i < task->width; i++) {
        if (CUDA(fault, cuMemcpyAsync, cuda_address(task->outputs[i].data),
                 cuda_address(task->inputs[i].data), (size_t)task->inputs[i].bytes,
                 stream) != ROUNDEL_OK)
            return fault->status;
    }
    if (CUDA(fault, cuEventRecord, self->pool.used, stream) != ROUNDEL_OK)
        return fault->status;
    return await(self, &self->pool, fault);
}

static roundel_status begin_copies(copier *self, const roundel_task *task, roundel_fault *fault)
{
    if (fences_wait(self->device, task, fault) != ROUNDEL_OK)
        return fault->status;
    for (size_t i = 0; i < COUNT_OF(self->buffers); i++) {
        if (self->buffers[i].used == NULL &&
            make_buffer(self, &self->buffers[i], BOUNCE_BYTES, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

roundel_status copier_download(copier *self, const roundel_task *task, roundel_fault *fault)
{
    cursor from = start_of(task->inputs, task->width);
    cursor to = start_of(task->outputs, task->width);

    if (is_in_pool(self, task->outputs, task->width))
        return copy_directly(self, task, fault);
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

    if (is_in_pool(self, task->inputs, task->width))
        return copy_directly(self, task, fault);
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
