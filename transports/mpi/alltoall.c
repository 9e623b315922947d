/* No member of an all-to-all knows how many rounds the others would need. So each row becomes a
 * datatype, and there is one call. */
#include <stdlib.h>

#include "blocking.h"
#include "collectives.h"
#include "rows.h"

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

roundel_status run_alltoall(const task_context *context, const roundel_task *task,
                            roundel_fault *fault)
{
    int members = task->member_count;
    MPI_Datatype *types = (MPI_Datatype *)(void *)scratch_reserve(
        context->scratch, (int64_t)sizeof(MPI_Datatype) * 2 * members);

    if (types == NULL)
        return fail_no_memory(fault);

    side out = {NULL, context->scratch->counts, context->scratch->displacements, types, 0};
    side in = {NULL, context->scratch->counts + members, context->scratch->displacements + members,
               types + members, 0};
    roundel_status status = describe_side(&out, task, input_row, fault);
    if (status == ROUNDEL_OK)
        status = describe_side(&in, task, output_row, fault);
    if (status == ROUNDEL_OK)
        status = BLOCKING(context->worker, fault, MPI_Alltoallw, out.base, out.counts,
                          out.displacements, out.types, in.base, in.counts, in.displacements,
                          in.types, context->communicator);
    free_types(&out);
    free_types(&in);
    return status;
}
