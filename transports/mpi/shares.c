/* The collectives with a row for each member. Reduce-scatter and all-gather go in rounds, each of
 * which takes the same range of every row. */
#include <stdlib.h>

#include "collectives.h"

typedef row row_picker(const roundel_task *task, int member);

/* One round's part of all the rows. The link has each one's count and displacement. */
typedef struct layout {
    int64_t bytes;
    bool is_even;
    /* Their memory, if they lie end to end. */
    char *data;
} layout;

static layout lay_out(roundel_link *link, const roundel_task *task, row_picker *pick, range round)
{
    layout all = {.is_even = true, .data = row_find(pick(task, 0), row_clip(pick(task, 0), round))};

    for (int i = 0; i < task->member_count; i++) {
        range part = row_clip(pick(task, i), round);

        link->counts[i] = (int)count_in(task, part.bytes);
        link->displacements[i] = (int)count_in(task, all.bytes);
        all.is_even &= link->counts[i] == link->counts[0];
        if (all.data != NULL && part.bytes > 0 &&
            row_find(pick(task, i), part) != all.data + all.bytes)
            all.data = NULL;
        all.bytes += part.bytes;
    }
    return all;
}

static roundel_status scatter_round(roundel_link *link, const roundel_task *task, range round,
                                    layout all, roundel_fault *fault)
{
    range own = row_clip(output_row(task, 0), round);
    char *output = row_find(output_row(task, 0), own);
    char *scratch = scratch_for(link, room_for(task, all.bytes + own.bytes));
    operation how = operation_for(link, task);

    if (scratch == NULL)
        return fail_no_memory(fault);
    if (all.data == NULL || !task->arithmetic->loads_plainly) {
        all.data = scratch;
        for (int i = 0; i < task->member_count; i++)
            row_load(input_row(task, i), row_clip(input_row(task, i), round),
                     scratch + (size_t)link->displacements[i] * task->arithmetic->bytes);
    }
    /* MPI's own way of working in place is another. */
    if (output == NULL || (uintptr_t)output - (uintptr_t)all.data < (uintptr_t)all.bytes)
        output = scratch + room_for(task, all.bytes);

    if (BLOCKING(link, fault, MPI_Reduce_scatter, all.data, output, link->counts, how.type, how.op,
                 link->communicator) != ROUNDEL_OK)
        return fault->status;
    row_store(output_row(task, 0), own, output);
    return ROUNDEL_OK;
}

static roundel_status gather_round(roundel_link *link, const roundel_task *task, range round,
                                   layout all, roundel_fault *fault)
{
    char *data = all.data != NULL ? all.data : scratch_for(link, all.bytes);

    if (data == NULL)
        return fail_no_memory(fault);
    row_load(input_row(task, 0), row_clip(input_row(task, 0), round),
             data + link->displacements[task->own]);
    if ((all.is_even
             ? BLOCKING(link, fault, MPI_Allgather, MPI_IN_PLACE, 0, MPI_BYTE, data,
                        link->counts[0], MPI_BYTE, link->communicator)
             : BLOCKING(link, fault, MPI_Allgatherv, MPI_IN_PLACE, 0, MPI_BYTE, data, link->counts,
                        link->displacements, MPI_BYTE, link->communicator)) != ROUNDEL_OK)
        return fault->status;
    for (int i = 0; i < task->member_count; i++)
        row_store(output_row(task, i), row_clip(output_row(task, i), round),
                  data + link->displacements[i]);
    return ROUNDEL_OK;
}

roundel_status run_reduce_scatter(roundel_link *link, const roundel_task *task,
                                  roundel_fault *fault)
{
    for (range round = {0, share_of_reduction(task)};; round.start += round.bytes) {
        layout all = lay_out(link, task, input_row, round);

        if (all.bytes == 0)
            return ROUNDEL_OK;
        if (scatter_round(link, task, round, all, fault) != ROUNDEL_OK)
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

roundel_status run_allgather(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    for (range round = {0, share_of_gather(task)};; round.start += round.bytes) {
        layout all = lay_out(link, task, output_row, round);

        if (all.bytes == 0)
            return ROUNDEL_OK;
        if (gather_round(link, task, round, all, fault) != ROUNDEL_OK)
            return fault->status;
    }
}

/* All-to-all. No member knows how many rounds the others would need, so each row becomes a datatype
 * instead, and there is one call. */

static roundel_status describe_row(row self, MPI_Datatype *type, int *count, roundel_fault *fault)
{
    size_t most = self.task->width + (size_t)(row_bytes(self) / CALL_BYTES);
    MPI_Aint *places = malloc(most * sizeof *places);
    int *lengths = malloc(most * sizeof *lengths);
    roundel_status status = places != NULL && lengths != NULL ? ROUNDEL_OK : fail_no_memory(fault);
    int blocks = 0;

    for (size_t i = 0; i < self.task->width && status == ROUNDEL_OK; i++) {
        for (int64_t at = 0; at < self.pieces[i].bytes; at += CALL_BYTES) {
            lengths[blocks] = (int)MIN(self.pieces[i].bytes - at, CALL_BYTES);
            MPI_Get_address((char *)self.pieces[i].data + at, &places[blocks++]);
        }
    }
    if (blocks > 0)
        status = CHECKED(fault, MPI_Type_create_hindexed, blocks, lengths, places, MPI_BYTE, type);
    *count = blocks > 0 && status == ROUNDEL_OK;
    if (*count > 0)
        status = CHECKED(fault, MPI_Type_commit, type);
    free(places);
    free(lengths);
    return status;
}

roundel_status run_alltoall(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    int members = task->member_count;
    MPI_Datatype *types =
        (MPI_Datatype *)(void *)scratch_for(link, (int64_t)sizeof(MPI_Datatype) * 2 * members);
    roundel_status status = types != NULL ? ROUNDEL_OK : fail_no_memory(fault);
    int made = 0;

    for (; made < 2 * members && status == ROUNDEL_OK; made++) {
        types[made] = MPI_BYTE;
        link->displacements[made % members] = 0;
        status =
            describe_row(made < members ? input_row(task, made) : output_row(task, made - members),
                         &types[made], &link->counts[made], fault);
    }
    if (status == ROUNDEL_OK)
        status = BLOCKING(link, fault, MPI_Alltoallw, MPI_BOTTOM, link->counts, link->displacements,
                          types, MPI_BOTTOM, link->counts + members, link->displacements,
                          types + members, link->communicator);
    while (made-- > 0) {
        if (link->counts[made] > 0)
            MPI_Type_free(&types[made]);
    }
    return status;
}
