#include "tensors.h"

#include <string.h>

#include "hash.h"

static block new_block(size_t bytes)
{
    return (block){heap_take(bytes, 1), bytes};
}

static size_t row_bytes(const tensor *self)
{
    return (size_t)self->width * reference_bytes(self->op.dtype);
}

/* A number below `limit` that any rank can work out for any other. */
static int chosen(const tensor *self, int rank, int position, int64_t limit)
{
    rng own = {hash_word(hash_word(self->sample.seed, (uint64_t)rank), (uint64_t)position)};

    return rng_below(&own, (int)limit);
}

static int rows_dealt(const submission *submission, const tensor *self, int rank, int member)
{
    return chosen(self, rank, member, 2 + self->rows / submission->members.count);
}

static int rows_dealt_before(const submission *submission, const tensor *self, int rank, int member)
{
    int rows = 0;

    while (member > 0)
        rows += rows_dealt(submission, self, rank, --member);
    return rows;
}

static int rows_given(const submission *submission, const tensor *self, int rank)
{
    if (!submission_is_submitted_by(submission, rank))
        return 0;
    if (self->op.collective == ROUNDEL_ALLTOALL)
        return rows_dealt_before(submission, self, rank, submission->members.count);
    if (collective_traits_of(self->op.collective)->ragged)
        return chosen(self, rank, -1, self->rows + 1);
    return self->rows;
}

/* Returns the bytes written. */
static size_t fill_rows(char *out, const tensor *self, int rank, int first, int rows)
{
    reference_fill(out, self->sample, rank, (int64_t)first * self->width,
                   (int64_t)rows * self->width);
    return (size_t)rows * row_bytes(self);
}

static void add_numbers(buffers *self, roundel_op *op, const submission *submission,
                        const tensor *tensor, int rank)
{
    self->numbers =
        heap_take((size_t)MAX(self->shape[0], submission->members.count), sizeof(int64_t));
    if (op->collective == ROUNDEL_ALLTOALL) {
        for (; op->split_count < submission->members.count; op->split_count++)
            self->numbers[op->split_count] = rows_dealt(submission, tensor, rank, op->split_count);
        op->splits = self->numbers;
    } else if (op->collective == ROUNDEL_SPARSE_ALLREDUCE) {
        for (int row = 0; row < self->shape[0]; row++)
            self->numbers[row] = chosen(tensor, rank, row, op->table_rows);
        op->indices = self->numbers;
    }
}

roundel_op buffers_prepare(buffers *self, const submission *submission, const tensor *given,
                           int rank)
{
    tensor own = *given;
    roundel_op op = own.op;
    const collective_traits *traits = collective_traits_of(op.collective);

    op.struct_size = sizeof op;
    if (rank == submission->odd_rank) {
        op.priority += submission->disagreement == HIGHER_PRIORITY;
        own.width += submission->disagreement == WIDER_ROWS &&
                     given == &submission->tensors[submission->length - 1];
    }
    if (traits->has_peer) {
        op.peer = submission->members.ranks[1 - submission_member(submission, rank)];
        op.collective = rank == op.root ? ROUNDEL_SEND : ROUNDEL_RECEIVE;
    }
    if (!traits->has_tensor)
        return op;

    int rows = rows_given(submission, &own, rank);
    block filled = new_block((size_t)rows * row_bytes(&own));
    fill_rows(filled.data, &own, rank, 0, rows);
    *self = (buffers){.shape = {rows, own.width}};
    if (!traits->reshapes)
        self->results[0] = own.in_place ? filled : new_block(filled.bytes);
    if (traits->reshapes || !own.in_place)
        self->input = filled;

    op.shape = self->shape;
    op.dimensions = 2;
    op.input = filled.data;
    op.output = self->results[0].data;
    add_numbers(self, &op, submission, &own, rank);
    return op;
}

/* Adds up the rows that a rank gives for one row of the table. False if there are none. */
static bool add_own_rows(char *out, const submission *submission, const tensor *self, int rank,
                         int64_t index)
{
    int rows = rows_given(submission, self, rank);
    char *found = heap_take((size_t)rows, row_bytes(self));
    int count = 0;

    for (int row = 0; row < rows; row++) {
        if (chosen(self, rank, row, self->op.table_rows) == index)
            fill_rows(found + (size_t)count++ * row_bytes(self), self, rank, row, 1);
    }
    if (count > 0)
        reference_add_rows(out, self->op.dtype, found, count, self->width);
    heap_return(found);
    return count > 0;
}

static void reduce_sparsely(block out[2], const submission *submission, const tensor *self,
                            const reduction_spec *how)
{
    char *sums = heap_take((size_t)how->count, row_bytes(self));
    const void *values[MAX_RANKS];

    out[0] = (block){heap_take((size_t)self->op.table_rows, row_bytes(self)), 0};
    out[1] = (block){heap_take((size_t)self->op.table_rows, sizeof(int64_t)), 0};
    for (int64_t index = 0; index < self->op.table_rows; index++) {
        bool touched = false;

        for (int member = 0; member < how->count; member++) {
            char *sum = sums + (size_t)member * row_bytes(self);

            values[member] =
                add_own_rows(sum, submission, self, how->ranks[member], index) ? sum : NULL;
            touched |= values[member] != NULL;
        }
        if (!touched)
            continue;
        reference_combine(out[0].data + out[0].bytes, self->op.dtype, how, values, self->width);
        memcpy(out[1].data + out[1].bytes, &index, sizeof index);
        out[0].bytes += row_bytes(self);
        out[1].bytes += sizeof index;
    }
    heap_return(sums);
}

static void reduce(block out[2], const topology *topology, const submission *submission,
                   const tensor *self)
{
    int hosts[MAX_RANKS];
    reduction_spec how = {.reduction = self->op.reduction,
                          .prescale = self->op.prescale,
                          .postscale = self->op.postscale,
                          .count = submission->members.count,
                          .ranks = submission->members.ranks,
                          .hosts = hosts,
                          .joined = submission->absent,
                          .wire_dtype = self->op.wire_dtype};

    for (int member = 0; member < how.count; member++)
        hosts[member] = topology->hosts[how.ranks[member]];
    if (self->op.collective == ROUNDEL_SPARSE_ALLREDUCE) {
        reduce_sparsely(out, submission, self, &how);
        return;
    }
    out[0] = new_block((size_t)self->rows * row_bytes(self));
    reference_reduce(out[0].data, self->sample, &how, 0, (int64_t)self->rows * self->width);
}

static bool equal(block a, block b)
{
    return a.bytes == b.bytes && (a.bytes == 0 || (a.data != NULL && b.data != NULL &&
                                                   memcmp(a.data, b.data, a.bytes) == 0));
}

static block share_of_rows(block whole, const submission *submission, const tensor *self,
                           int member)
{
    int each = self->rows / submission->members.count;
    int extra = self->rows % submission->members.count;

    return (block){whole.data + (size_t)(member * each + MIN(member, extra)) * row_bytes(self),
                   (size_t)(each + (member < extra)) * row_bytes(self)};
}

/* For the collectives that only move rows. */
static bool has_right_rows(block result, const submission *submission, const tensor *self,
                           int member)
{
    size_t most_rows = (size_t)(self->rows + 1) * (size_t)submission->members.count;
    block expected = {heap_take(most_rows, row_bytes(self)), 0};
    roundel_collective collective = self->op.collective;

    for (int i = 0; i < submission->members.count; i++) {
        int from = submission->members.ranks[i];
        char *end = expected.data + expected.bytes;

        if (collective == ROUNDEL_ALLTOALL && !submission->absent[i])
            expected.bytes +=
                fill_rows(end, self, from, rows_dealt_before(submission, self, from, member),
                          rows_dealt(submission, self, from, member));
        else if (collective == ROUNDEL_ALLGATHER || from == self->op.root)
            expected.bytes += fill_rows(end, self, from, 0, rows_given(submission, self, from));
    }

    bool right = equal(result, expected);
    heap_return(expected.data);
    return right;
}

bool buffers_are_right(const buffers *self, const job_plan *job_plan, const submission *submission,
                       const tensor *tensor, int rank, block reduced[2])
{
    roundel_collective collective = tensor->op.collective;
    const collective_traits *traits = collective_traits_of(collective);
    int member = submission_member(submission, rank);

    if (!traits->has_tensor || (collective == ROUNDEL_SEND && rank == tensor->op.root) ||
        (collective == ROUNDEL_REDUCE && rank != tensor->op.root))
        return true;
    if (!traits->reduces)
        return has_right_rows(self->results[0], submission, tensor, member);

    if (reduced[0].data == NULL)
        reduce(reduced, &job_plan->topology, submission, tensor);
    if (collective == ROUNDEL_REDUCE_SCATTER)
        return equal(self->results[0], share_of_rows(reduced[0], submission, tensor, member));
    return equal(self->results[0], reduced[0]) && equal(self->results[1], reduced[1]);
}

void buffers_free(buffers *self)
{
    heap_return(self->input.data);
    heap_return(self->results[0].data);
    heap_return(self->results[1].data);
    heap_return(self->numbers);
    *self = (buffers){0};
}
