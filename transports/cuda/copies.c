/* Copies between the device and ordinary host memory, through two pinned buffers in turn. The
 * device never sees the host's memory, so a copy that is given up cannot write to it later. */
#include <string.h>

#include "clock.h"
#include "link.h"
#include "macros.h"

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

typedef enum way {
    HOST_TO_BOUNCE,
    BOUNCE_TO_DEVICE,
    DEVICE_TO_BOUNCE,
    BOUNCE_TO_HOST
} way;

/* Moves as much as a bounce buffer holds, and the cursor with it. */
static roundel_status move_load(roundel_link *link, way how, const bounce *via, cursor *at,
                                roundel_fault *fault)
{
    bool fills = how == HOST_TO_BOUNCE || how == DEVICE_TO_BOUNCE;
    bool is_devices = how == BOUNCE_TO_DEVICE || how == DEVICE_TO_BOUNCE;

    for (int64_t used = 0; used < BOUNCE_BYTES && has_more(at);) {
        int64_t bytes = MIN(at->piece->bytes - at->offset, BOUNCE_BYTES - used);
        char *far = (char *)at->piece->data + at->offset;
        char *near = via->memory + used;

        if (!is_devices)
            memcpy(fills ? near : far, fills ? far : near, (size_t)bytes);
        else if (CUDA(fault, cudaMemcpyAsync, fills ? near : far, fills ? far : near, (size_t)bytes,
                      cudaMemcpyDefault, link->stream) != ROUNDEL_OK)
            return fault->status;
        used += bytes;
        at->offset += bytes;
        if (at->offset == at->piece->bytes)
            *at = (cursor){at->piece + 1, at->end, 0};
    }
    return is_devices ? CUDA(fault, cudaEventRecord, via->used, link->stream) : ROUNDEL_OK;
}

/* There is no deadline: the stream waits for the caller's own work, or for a watched collective. */
static roundel_status await(roundel_link *link, const bounce *via, roundel_fault *fault)
{
    double since = clock_now();
    cudaError_t state;

    while ((state = cudaEventQuery(via->used)) == cudaErrorNotReady) {
        worker_let_go(&link->worker);
        clock_sleep(cuda_pause(since));
        roundel_status status = link->watch != NULL ? link->watch(link, fault) : ROUNDEL_OK;
        if (!worker_take_hold(&link->worker))
            return fail(fault, ROUNDEL_ERROR_PEER_LOST, "the group has failed");
        if (status != ROUNDEL_OK)
            return status;
    }
    return cuda_check(state, "a copy", fault);
}

static roundel_status begin_copies(roundel_link *link, const roundel_task *task,
                                   roundel_fault *fault)
{
    if (cuda_begin(link, task, fault) != ROUNDEL_OK)
        return fault->status;
    for (bounce *each = link->bounces; each < link->bounces + 2 && each->used == NULL; each++) {
        if (CUDA(fault, cudaHostAlloc, (void **)&each->memory, BOUNCE_BYTES,
                 cudaHostAllocDefault) != ROUNDEL_OK ||
            CUDA(fault, cudaEventCreateWithFlags, &each->used, cudaEventDisableTiming) !=
                ROUNDEL_OK)
            return fault->status;
        link->footprint += BOUNCE_BYTES;
    }
    return ROUNDEL_OK;
}

static roundel_status download(roundel_link *link, void *subject, roundel_fault *fault)
{
    const roundel_task *task = subject;
    cursor from = start_of(task->inputs, task->width);
    cursor to = start_of(task->outputs, task->width);

    if (begin_copies(link, task, fault) != ROUNDEL_OK ||
        move_load(link, DEVICE_TO_BOUNCE, &link->bounces[0], &from, fault) != ROUNDEL_OK)
        return fault->status;
    for (int turn = 0; has_more(&to); turn ^= 1) {
        if (move_load(link, DEVICE_TO_BOUNCE, &link->bounces[turn ^ 1], &from, fault) !=
                ROUNDEL_OK ||
            await(link, &link->bounces[turn], fault) != ROUNDEL_OK ||
            move_load(link, BOUNCE_TO_HOST, &link->bounces[turn], &to, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

static roundel_status upload(roundel_link *link, void *subject, roundel_fault *fault)
{
    const roundel_task *task = subject;
    cursor from = start_of(task->inputs, task->width);
    cursor to = start_of(task->outputs, task->width);
    int turn = 0;

    if (begin_copies(link, task, fault) != ROUNDEL_OK)
        return fault->status;
    for (; has_more(&to); turn ^= 1) {
        if (await(link, &link->bounces[turn], fault) != ROUNDEL_OK ||
            move_load(link, HOST_TO_BOUNCE, &link->bounces[turn], &from, fault) != ROUNDEL_OK ||
            move_load(link, BOUNCE_TO_DEVICE, &link->bounces[turn], &to, fault) != ROUNDEL_OK)
            return fault->status;
    }
    return await(link, &link->bounces[turn ^ 1], fault);
}

int cuda_download(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    return worker_do(&link->worker, download, task, fault);
}

int cuda_upload(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    return worker_do(&link->worker, upload, task, fault);
}
