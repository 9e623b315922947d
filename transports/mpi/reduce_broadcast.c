/* In an all-reduce, a reduce or a broadcast, every member has tensors of the same sizes. Large
 * tensors go from their own memory, and runs of small ones are packed. */
#include "blocking.h"
#include "collectives.h"
#include "rows.h"

/* At about this size, the copies in and out cost as much as one more call. */
enum {
    LARGE_BYTES = 128 << 10
};

static roundel_status broadcast(const task_context *context, const roundel_task *task, range part,
                                roundel_fault *fault)
{
    bool is_root = task->own == task->root;
    char *data = row_find(is_root ? input_row(task, 0) : output_row(task, 0), part);

    if (data == NULL && (data = scratch_reserve(context->scratch, part.bytes)) == NULL)
        return fail_no_memory(fault);
    if (is_root)
        row_load(input_row(task, 0), part, data);

    int root = task->root;
    if (BLOCKING(context->worker, fault, MPI_Bcast, data, (int)part.bytes, MPI_BYTE, root,
                 context->communicator) != ROUNDEL_OK)
        return fault->status;
    row_store(output_row(task, 0), part, data);
    return ROUNDEL_OK;
}

/* It is in place on all members or on none, and any of them may need it to be. */
static roundel_status allreduce(const task_context *context, const roundel_task *task, range part,
                                roundel_fault *fault)
{
    char *work = row_find(output_row(task, 0), part);
    reduction how = context->reduction;
    int count = (int)count_in(task, part.bytes);

    if (work == NULL &&
        (work = scratch_reserve(context->scratch, room_for(task, part.bytes))) == NULL)
        return fail_no_memory(fault);
    row_load(input_row(task, 0), part, work);

    if (BLOCKING(context->worker, fault, MPI_Allreduce, MPI_IN_PLACE, work, count, how.type, how.op,
                 context->communicator) != ROUNDEL_OK)
        return fault->status;
    row_store(output_row(task, 0), part, work);
    return ROUNDEL_OK;
}

/* It is never in place, since MPICH 4.0 can crash on MPI_IN_PLACE at a root other than 0. */
static roundel_status reduce(const task_context *context, const roundel_task *task, range part,
                             roundel_fault *fault)
{
    bool is_root = task->own == task->root;
    char *input = task->arithmetic->loads_plainly ? row_find(input_row(task, 0), part) : NULL;
    char *output = is_root ? row_find(output_row(task, 0), part) : NULL;
    int64_t room = room_for(task, part.bytes);
    char *staging = scratch_reserve(context->scratch, is_root ? 2 * room : room);
    reduction how = context->reduction;
    int count = (int)count_in(task, part.bytes);
    int root = task->root;

    if (staging == NULL)
        return fail_no_memory(fault);
    if (input == NULL || input == output) {
        input = staging;
        row_load(input_row(task, 0), part, input);
    }
    if (is_root && output == NULL)
        output = staging + room;

    if (BLOCKING(context->worker, fault, MPI_Reduce, input, output, count, how.type, how.op, root,
                 context->communicator) != ROUNDEL_OK)
        return fault->status;
    if (is_root)
        row_store(output_row(task, 0), part, output);
    return ROUNDEL_OK;
}

static roundel_status run_part(const task_context *context, const roundel_task *task, range part,
                               roundel_fault *fault)
{
    if (task->arithmetic == NULL)
        return broadcast(context, task, part, fault);
    if (task->collective == ROUNDEL_REDUCE)
        return reduce(context, task, part, fault);
    return allreduce(context, task, part, fault);
}

/* Returns the bytes of the large piece at `*next`, or of the run of small ones, and moves on. */
static int64_t take_stretch(const roundel_task *task, size_t *next)
{
    int64_t bytes = task->inputs[(*next)++].bytes;
    bool is_small = bytes < LARGE_BYTES;

    while (is_small && *next < task->width && task->inputs[*next].bytes < LARGE_BYTES)
        bytes += task->inputs[(*next)++].bytes;
    return bytes;
}

roundel_status run_reduce_or_broadcast(const task_context *context, const roundel_task *task,
                                       roundel_fault *fault)
{
    bool reduces = task->arithmetic != NULL;
    int64_t most = reduces ? share_of_reduction(task) * task->member_count : CALL_BYTES;
    range part = {0};

    for (size_t next = 0; next < task->width;) {
        for (int64_t left = take_stretch(task, &next); left > 0; left -= part.bytes) {
            part = (range){part.start + part.bytes, MIN(left, most)};
            if (run_part(context, task, part, fault) != ROUNDEL_OK)
                return fault->status;
        }
    }
    return ROUNDEL_OK;
}
