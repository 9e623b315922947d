/* What a trial's memory must hold once it has run. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "outcome.h"

enum {
    DESCRIPTION_BYTES = 320
};

static void describe(const trial *self, char *text)
{
    const roundel_op *op = &self->op;

    (void)snprintf(text, DESCRIPTION_BYTES,
                   "%s on rank %d (collective %d, dtype %d, reduction %d, scales %g and %g, wire "
                   "%d, %" PRId64 " rows of %" PRId64 ", spread %d, set %d of %d, priority %d%s%s)",
                   self->name, self->job->rank, (int)op->collective, (int)op->dtype,
                   (int)op->reduction, op->prescale, op->postscale, (int)op->wire_dtype, self->rows,
                   trial_width(self), (int)self->spread, op->process_set, trial_recipe(self).count,
                   op->priority, op->ordered ? ", ordered" : "",
                   self->in_place ? ", in place" : "");
}

static void expect_fence(const char *what, const char *start, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++) {
        if ((unsigned char)start[i] != GUARD_VALUE)
            FAIL("%s: a byte outside the result was overwritten", what);
    }
}

static void expect_fences(const char *what, const char *data, size_t bytes)
{
    expect_fence(what, data - GUARD_BYTES, GUARD_BYTES);
    expect_fence(what, data + bytes, GUARD_BYTES);
}

static const char *granted(const trial *self, const char *what, roundel_result result, int64_t rows)
{
    const grant *given = &self->grants[result];

    if (!given->made)
        FAIL("%s: the allocator was not asked for result %d", what, (int)result);
    if (given->rows != rows)
        FAIL("%s: the result has %" PRId64 " rows, not %" PRId64, what, given->rows, rows);
    expect_fences(what, given->data, given->bytes);
    return given->data;
}

static void expect_exact_result(const trial *self, const char *what)
{
    outcome wanted = trial_is_sparse(self) ? sparse_outcome(self) : dense_outcome(self);
    const void *values = self->op.output;

    if (trial_is_sparse(self))
        expect_elements(what, granted(self, what, ROUNDEL_RESULT_INDICES, wanted.rows),
                        wanted.indices, wanted.rows, sizeof(int64_t));
    if (self->op.allocate != NULL)
        values = granted(self, what, ROUNDEL_RESULT_VALUES, wanted.rows);
    expect_elements(what, values, wanted.values, wanted.rows * trial_width(self),
                    reference_bytes(self->op.dtype));
    free(wanted.values);
    free(wanted.indices);
}

static void expect_received_splits(const trial *self, const char *what)
{
    for (int from = 0; from < trial_recipe(self).count; from++) {
        int64_t wanted = trial_passed_rows(self, from, trial_own_place(self));

        if (self->op.received_splits[from] != wanted)
            FAIL("%s: received_splits[%d] is %" PRId64 ", not %" PRId64, what, from,
                 self->op.received_splits[from], wanted);
    }
}

/* In place, `written` bytes of it are the output. */
static void expect_input_intact(const trial *self, const char *what, size_t written)
{
    const roundel_op *op = &self->op;
    char *wanted = allocate(trial_input_bytes(self));

    reference_fill(wanted, trial_sample(self), self->job->rank, 0, op->count);
    if (self->in_place && op->collective != ROUNDEL_ALLGATHER)
        memcpy(wanted + ((const char *)op->output - (const char *)op->input), op->output, written);
    if (memcmp(op->input, wanted, trial_input_bytes(self)) != 0)
        FAIL("%s: the input was changed", what);
    free(wanted);
}

static void expect_surroundings_intact(const trial *self, const char *what, size_t written)
{
    const roundel_op *op = &self->op;
    bool input_is_inside = self->in_place && op->collective == ROUNDEL_ALLGATHER;

    if (op->input != NULL)
        expect_input_intact(self, what, written);
    if (op->input != NULL && !input_is_inside)
        expect_fences(what, op->input, trial_input_bytes(self));
    if (op->output != NULL && (input_is_inside || !self->in_place))
        expect_fences(what, op->output, self->output_bytes);
}

static uint64_t digest_of(const unsigned char *data, size_t bytes)
{
    uint64_t digest = 1;

    for (size_t i = 0; i < bytes; i++)
        digest = random_next(&digest) ^ data[i];
    return digest;
}

void trial_check(trial *self)
{
    char what[DESCRIPTION_BYTES];

    trial_fetch(self);
    describe(self, what);
    if (self->op.reduction == ROUNDEL_ADASUM) {
        expect_adasum(self, self->op.output);
        self->digest = digest_of(self->op.output, self->output_bytes);
    } else {
        expect_exact_result(self, what);
    }
    if (self->op.received_splits != NULL)
        expect_received_splits(self, what);
    expect_surroundings_intact(self, what, self->output_bytes);
    trial_discard(self);
}

void trial_check_untouched(trial *self)
{
    char what[DESCRIPTION_BYTES];

    trial_fetch(self);
    describe(self, what);
    EXPECT(!self->grants[ROUNDEL_RESULT_VALUES].made && !self->grants[ROUNDEL_RESULT_INDICES].made);
    if (self->op.output != NULL && !self->in_place)
        expect_fence(what, self->op.output, self->output_bytes);
    expect_surroundings_intact(self, what, 0);
    trial_discard(self);
}

void trial_finish(trial *self)
{
    EXPECT_OK(roundel_wait(self->request));
    trial_check(self);
}

void trial_run(trial *self, const job *job)
{
    EXPECT_OK(roundel_execute(job->group, trial_prepare(self, job)));
    trial_check(self);
}
