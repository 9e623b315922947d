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

static bool lies_within(const char *data, layout all)
{
    return all.data != NULL && (uintptr_t)data - (uintptr_t)all.data < (uintptr_t)all.bytes;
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
    if (output == NULL || lies_within(output, all))
        output = scratch + room_for(task, all.bytes);

    if (BLOCKING(link, fault, MPI_Reduce_scatter, all.data, output, link->counts, how.type, how.op,
                 link->communicator) != ROUNDEL_OK)
        return fault->status;
    row_store(output_row(task, 0), own, output);
    return ROUNDEL_OK;
}

/* It is in place on all members or on none, and few outputs hold their input already. */
static roundel_status gather_round(roundel_link *link, const roundel_task *task, range round,
                                   layout all, roundel_fault *fault)
{
    range own = row_clip(input_row(task, 0), round);
    char *input = row_find(input_row(task, 0), own);
    bool needs_copy = input == NULL || lies_within(input, all);
    int64_t copied = needs_copy ? ROUND_UP(own.bytes + 1, CACHE_LINE) : 0;
    char *scratch = scratch_for(link, copied + (all.data == NULL ? all.bytes : 0));

    if (scratch == NULL)
        return fail_no_memory(fault);
    if (needs_copy) {
        input = scratch;
        row_load(input_row(task, 0), own, input);
    }

    char *output = all.data != NULL ? all.data : scratch + copied;
    int count = (int)own.bytes;
    if ((all.is_even
             ? BLOCKING(link, fault, MPI_Allgather, input, count, MPI_BYTE, output, count, MPI_BYTE,
                        link->communicator)
             : BLOCKING(link, fault, MPI_Allgatherv, input, count, MPI_BYTE, output, link->counts,
                        link->displacements, MPI_BYTE, link->communicator)) != ROUNDEL_OK)
        return fault->status;
    for (int i = 0; i < task->member_count; i++)
        row_store(output_row(task, i), row_clip(output_row(task, i), round),
                  output + link->displacements[i]);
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

/* What one member sends, or what it receives. */
typedef struct side {
    void *base;
    int *counts;
    int *displacements;
    MPI_Datatype *types;
    /* How many of `types` may have been made for this call. */
    int described;
} side;

/* Plain bytes take MPI's fastest path, and each member may choose them for itself. */
static bool lay_out_plainly(side *self, const roundel_task *task, row_picker *pick)
{
    int64_t offset = 0;

    for (int i = 0; i < task->member_count && task->width == 1; i++) {
        roundel_piece piece = pick(task, i).pieces[0];

        if (offset == 0)
            self->base = piece.data;
        if (offset + piece.bytes > (int64_t)CALL_BYTES * 16 ||
            (piece.bytes > 0 && piece.data != (char *)self->base + offset))
            return false;
        self->counts[i] = (int)piece.bytes;
        self->displacements[i] = (int)offset;
        self->types[i] = MPI_BYTE;
        offset += piece.bytes;
    }
    return offset > 0;
}

static roundel_status describe_side(side *self, const roundel_task *task, row_picker *pick,
                                    roundel_fault *fault)
{
    roundel_status status = ROUNDEL_OK;

    if (lay_out_plainly(self, task, pick))
        return ROUNDEL_OK;
    self->base = MPI_BOTTOM;
    while (self->described < task->member_count && status == ROUNDEL_OK) {
        int i = self->described++;

        self->types[i] = MPI_BYTE;
        self->displacements[i] = 0;
        status = describe_row(pick(task, i), &self->types[i], &self->counts[i], fault);
    }
    return status;
}

static void free_types(side *self)
{
    for (int i = 0; i < self->described; i++) {
        if (self->counts[i] > 0)
            MPI_Type_free(&self->types[i]);
    }
}

roundel_status run_alltoall(roundel_link *link, const roundel_task *task, roundel_fault *fault)
{
    int members = task->member_count;
    MPI_Datatype *types =
        (MPI_Datatype *)(void *)scratch_for(link, (int64_t)sizeof(MPI_Datatype) * 2 * members);

    if (types == NULL)
        return fail_no_memory(fault);

    side out = {NULL, link->counts, link->displacements, types, 0};
    side in = {NULL, link->counts + members, link->displacements + members, types + members, 0};
    roundel_status status = describe_side(&out, task, input_row, fault);
    if (status == ROUNDEL_OK)
        status = describe_side(&in, task, output_row, fault);
    if (status == ROUNDEL_OK)
        status =
            BLOCKING(link, fault, MPI_Alltoallw, out.base, out.counts, out.displacements, out.types,
                     in.base, in.counts, in.displacements, in.types, link->communicator);
    free_types(&out);
    free_types(&in);
    return status;
}
