/* Reduce-scatter and all-gather go in rounds, each of which takes the same range of every row. */
#include "blocking.h"
#include "collectives.h"
#include "rows.h"

/* One round's part of all the rows. The scratch has each one's count and displacement. */
typedef struct layout {
    int64_t bytes;
    bool is_even;
    /* Their memory, if they lie end to end. */
    char *data;
} layout;

static layout lay_out(const task_context *context, const roundel_task *task, row_picker *pick,
                      range round)
{
    layout all = {.is_even = true, .data = row_find(pick(task, 0), row_clip(pick(task, 0), round))};

    for (int i = 0; i < task->member_count; i++) {
        range part = row_clip(pick(task, i), round);

        context->scratch->counts[i] = (int)count_in(task, part.bytes);
        context->scratch->displacements[i] = (int)count_in(task, all.bytes);
        all.is_even &= context->scratch->counts[i] == context->scratch->counts[0];
        if (all.data != NULL && part.bytes > 0 &&
            row_find(pick(task, i), part) != all.data + all.bytes)
            all.data = NULL;
        all.bytes += part.bytes;
    }
    return all;
}

static bool lies_within(const char *data, layout all)
{
    return all.data != NULL && (uintptr_t)data - (uintptr_t)all.data < (uintptr_t)all.bytes;
}

static roundel_status scatter_round(const task_context *context, const roundel_task *task,
                                    range round, layout all, roundel_fault *fault)
{
    range own = row_clip(output_row(task, 0), round);
    char *output = row_find(output_row(task, 0), own);
    char *staging = scratch_reserve(context->scratch, room_for(task, all.bytes + own.bytes));
    reduction how = context->reduction;

    if (staging == NULL)
        return fail_no_memory(fault);
    if (all.data == NULL || !task->arithmetic->loads_plainly) {
        all.data = staging;
        for (int i = 0; i < task->member_count; i++)
            row_load(input_row(task, i), row_clip(input_row(task, i), round),
                     staging +
                         (size_t)context->scratch->displacements[i] * task->arithmetic->bytes);
    }
    /* MPI_IN_PLACE would put the result elsewhere, so an output inside the input is staged. */
    if (output == NULL || lies_within(output, all))
        output = staging + room_for(task, all.bytes);

    if (BLOCKING(context->worker, fault, MPI_Reduce_scatter, all.data, output,
                 context->scratch->counts, how.type, how.op, context->communicator) != ROUNDEL_OK)
        return fault->status;
    row_store(output_row(task, 0), own, output);
    return ROUNDEL_OK;
}

/* It is in place on all members or on none, and few outputs hold their input already. */
static roundel_status gather_round(const task_context *context, const roundel_task *task,
                                   range round, layout all, roundel_fault *fault)
{
    range own = row_clip(input_row(task, 0), round);
    char *input = row_find(input_row(task, 0), own);
    bool needs_copy = input == NULL || lies_within(input, all);
    int64_t copied = needs_copy ? ROUND_UP(own.bytes + 1, CACHE_LINE) : 0;
    char *staging = scratch_reserve(context->scratch, copied + (all.data == NULL ? all.bytes : 0));

    if (staging == NULL)
        return fail_no_memory(fault);
    if (needs_copy) {
        input = staging;
        row_load(input_row(task, 0), own, input);
    }

    char *output = all.data != NULL ? all.data : staging + copied;
    int count = (int)own.bytes;
    roundel_status status;
    if (all.is_even)
        status = BLOCKING(context->worker, fault, MPI_Allgather, input, count, MPI_BYTE, output,
                          count, MPI_BYTE, context->communicator);
    else
        status = BLOCKING(context->worker, fault, MPI_Allgatherv, input, count, MPI_BYTE, output,
                          context->scratch->counts, context->scratch->displacements, MPI_BYTE,
                          context->communicator);
    if (status != ROUNDEL_OK)
        return fault->status;
    for (int i = 0; i < task->member_count; i++)
        row_store(output_row(task, i), row_clip(output_row(task, i), round),
                  output + context->scratch->displacements[i]);
    return ROUNDEL_OK;
}

roundel_status run_reduce_scatter(const task_context *context, const roundel_task *task,
                                  roundel_fault *fault)
{
    for (range round = {0, share_of_reduction(task)};; round.start += round.bytes) {
        layout all = lay_out(context, task, input_row, round);

        if (all.bytes == 0)
            return ROUNDEL_OK;
        if (scatter_round(context, task, round, all, fault) != ROUNDEL_OK)
            return fault->status;
    }
}

/* A lone tensor needs no scratch, so it goes in one round for as long as an int can count it. */
static int64_t share_of_gather(const roundel_task *task)
{
    int64_t total = 0;

    for (int i = 0; i < task->member_count; i++)
        total += row_bytes(output_row(task, i));
    if (task->width == 1 && total <= (int64_t)CALL_BYTES * 16)
        return total;
    return MAX(CALL_BYTES / task->member_count, 1);
}

roundel_status run_allgather(const task_context *context, const roundel_task *task,
                             roundel_fault *fault)
{
    for (range round = {0, share_of_gather(task)};; round.start += round.bytes) {
        layout all = lay_out(context, task, output_row, round);

        if (all.bytes == 0)
            return ROUNDEL_OK;
        if (gather_round(context, task, round, all, fault) != ROUNDEL_OK)
            return fault->status;
    }
}
