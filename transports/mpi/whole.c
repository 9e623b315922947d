/* The collectives in which every member has tensors of the same sizes. Large tensors go from their
 * own memory, and runs of small ones are packed. */
#include "collectives.h"

/* About where the copies in and out cost as much as one more call. */
enum {
    LARGE_BYTES = 128 << 10
};

static roundel_status broadcast(roundel_link *link, const roundel_task *task, range part,
                                roundel_fault *fault)
{
    bool is_root = task->own == task->root;
    char *data = row_find(is_root ? input_row(task, 0) : output_row(task, 0), part);

    if (data == NULL && (data = scratch_for(link, part.bytes)) == NULL)
        return fail_no_memory(fault);
    if (is_root)
        row_load(input_row(task, 0), part, data);

    int root = task->root;
    if (BLOCKING(link, fault, MPI_Bcast, data, (int)part.bytes, MPI_BYTE, root,
                 link->communicator) != ROUNDEL_OK)
        return fault->status;
    row_store(output_row(task, 0), part, data);
    return ROUNDEL_OK;
}

/* It is in place on all members or on none, and any of them may need it to be. */
static roundel_status allreduce(roundel_link *link, const roundel_task *task, range part,
                                roundel_fault *fault)
{
    char *work = row_find(output_row(task, 0), part);
    operation how = operation_for(link, task);
    int count = (int)count_in(task, part.bytes);

    if (work == NULL && (work = scratch_for(link, room_for(task, part.bytes))) == NULL)
        return fail_no_memory(fault);
    row_load(input_row(task, 0), part, work);

    if (BLOCKING(link, fault, MPI_Allreduce, MPI_IN_PLACE, work, count, how.type, how.op,
                 link->communicator) != ROUNDEL_OK)
        return fault->status;
    row_store(output_row(task, 0), part, work);
    return ROUNDEL_OK;
}

/* It is never in place, since MPICH 4.0 can crash on MPI_IN_PLACE at a root other than 0. */
static roundel_status reduce(roundel_link *link, const roundel_task *task, range part,
                             roundel_fault *fault)
{
    bool is_root = task->own == task->root;
    char *input = task->arithmetic->loads_plainly ? row_find(input_row(task, 0), part) : NULL;
    char *output = is_root ? row_find(output_row(task, 0), part) : NULL;
    int64_t room = room_for(task, part.bytes);
    char *scratch = scratch_for(link, is_root ? 2 * room : room);
    operation how = operation_for(link, task);
    int count = (int)count_in(task, part.bytes);
    int root = task->root;

    if (scratch == NULL)
        return fail_no_memory(fault);
    if (input == NULL || input == output) {
        input = scratch;
        row_load(input_row(task, 0), part, input);
    }
    if (is_root && output == NULL)
        output = scratch + room;

    if (BLOCKING(link, fault, MPI_Reduce, input, output, count, how.type, how.op, root,
                 link->communicator) != ROUNDEL_OK)
        return fault->status;
    if (is_root)
        row_store(output_row(task, 0), part, output);
    return ROUNDEL_OK;
}

static roundel_status run_part(roundel_link *link, const roundel_task *task, range part,
                               roundel_fault *fault)
{
    if (task->arithmetic == NULL)
        return broadcast(link, task, part, fault);
    return (task->collective == ROUNDEL_REDUCE ? reduce : allreduce)(link, task, part, fault);
}

/* The bytes of the large piece at `*next`, or of the small ones from there on. Moves past them. */
static int64_t take_stretch(const roundel_task *task, size_t *next)
{
    int64_t bytes = task->inputs[(*next)++].bytes;
    bool is_small = bytes < LARGE_BYTES;

    while (is_small && *next < task->width && task->inputs[*next].bytes < LARGE_BYTES)
        bytes += task->inputs[(*next)++].bytes;
    return bytes;
}

roundel_status run_whole(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    bool reduces = task->arithmetic != NULL;
    int64_t most = reduces ? share_of_reduction(task) * task->member_count : CALL_BYTES;
    range part = {0};

    for (size_t next = 0; next < task->width;) {
        for (int64_t left = take_stretch(task, &next); left > 0; left -= part.bytes) {
            part = (range){part.start + part.bytes, MIN(left, most)};
            if (run_part(link, task, part, fault) != ROUNDEL_OK)
                return fault->status;
        }
    }
    return ROUNDEL_OK;
}
