#include "trial.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "outcome.h"

static char *fenced(size_t bytes)
{
    return memset(allocate(bytes), GUARD_VALUE, bytes);
}

static bool passes_rows(const trial *self)
{
    return self->op.collective == ROUNDEL_ALLGATHER || self->op.collective == ROUNDEL_ALLTOALL;
}

bool trial_involves(const trial *self, const job *job)
{
    if (self->op.collective == ROUNDEL_SEND)
        return job->rank == self->sender || job->rank == self->op.peer;
    if (self->member_set == NULL)
        return true;

    int place = member_set_place(self->member_set, job->rank);
    return place >= 0 && !self->member_set->joined[place];
}

static void *provide(roundel_result result, const int64_t *shape, int dimensions, size_t bytes,
                     void *user)
{
    trial *self = user;
    bool values = result == ROUNDEL_RESULT_VALUES;

    EXPECT(values || (result == ROUNDEL_RESULT_INDICES && trial_is_sparse(self)));
    EXPECT(!self->grants[result].made);
    EXPECT(dimensions == (values ? 1 + self->row_dimensions : 1));
    for (int i = 1; i < dimensions; i++)
        EXPECT(shape[i] == self->row_shape[i - 1]);
    EXPECT(bytes == (size_t)shape[0] * (values ? trial_row_bytes(self) : sizeof(int64_t)));

    size_t before = GUARD_BYTES + (values ? self->skew : 0);
    char *memory = fenced(before + bytes + GUARD_BYTES);
    self->grants[result] = (grant){memory, memory + before, bytes, shape[0], true};
    if (bytes > 0 && values && self->device_copy != NULL)
        return self->job->placement->grant(self, before);
    return bytes > 0 ? memory + before : NULL;
}

static bool needs_allocator(const trial *self)
{
    int64_t given = self->shape[0];

    switch (self->op.collective) {
    case ROUNDEL_ALLGATHER:
        return self->allocated || trial_output_rows(self) != given * trial_recipe(self).count ||
               trial_own_first_row(self) != given * trial_own_place(self);
    case ROUNDEL_ALLTOALL:
        return self->allocated || trial_output_rows(self) != given;
    case ROUNDEL_REDUCE_SCATTER:
        return self->allocated;
    default:
        return trial_is_sparse(self);
    }
}

static void describe_input(trial *self)
{
    roundel_op *op = &self->op;

    self->shape[0] = trial_input_rows(self, trial_own_place(self));
    memcpy(self->shape + 1, self->row_shape, sizeof self->row_shape);
    op->count = self->shape[0] * trial_width(self);
    if (self->row_dimensions > 0) {
        op->shape = self->shape;
        op->dimensions = 1 + self->row_dimensions;
    }
}

static size_t list_bytes(const trial *self)
{
    if (passes_rows(self))
        return 2 * (size_t)trial_recipe(self).count * sizeof(int64_t);
    return trial_is_sparse(self) ? (size_t)self->shape[0] * sizeof(int64_t) : 0;
}

/* The splits or the indices, which are at the start of the trial's memory. */
static void make_lists(trial *self)
{
    roundel_op *op = &self->op;
    int64_t *list = (int64_t *)self->memory;
    int members = trial_recipe(self).count;
    int place = trial_own_place(self);

    if (trial_is_sparse(self)) {
        for (int64_t row = 0; row < self->shape[0]; row++)
            list[row] = trial_index(self, place, row);
        op->indices = list;
    }
    /* It is optional, so some ranks go without. */
    if (passes_rows(self) && (self->seed + (uint64_t)place) % 4 > 0)
        op->received_splits = list + members;
    if (op->collective == ROUNDEL_ALLTOALL && self->spread != EVEN) {
        for (int to = 0; to < members; to++)
            list[to] = trial_passed_rows(self, place, to);
        op->splits = list;
        op->split_count = members;
    }
}

static void make_buffers(trial *self)
{
    roundel_op *op = &self->op;
    size_t start = list_bytes(self) + GUARD_BYTES + self->skew;
    size_t stride = trial_input_bytes(self) + GUARD_BYTES + self->skew;

    self->list_bytes = list_bytes(self);
    self->memory_bytes = start + stride + self->output_bytes + GUARD_BYTES;
    self->memory = fenced(self->memory_bytes);

    char *input = self->memory + start;
    char *output = input + stride;
    size_t own_part = (size_t)trial_own_first_row(self) * trial_row_bytes(self);

    if (self->in_place && op->collective == ROUNDEL_ALLGATHER)
        input = output + own_part;
    else if (self->in_place)
        output = input + own_part;

    bool needs_output = op->allocate == NULL && op->collective != ROUNDEL_SEND &&
                        (op->collective != ROUNDEL_REDUCE || op->root == self->job->rank);
    reference_fill(input, trial_sample(self), self->job->rank, 0, op->count);
    op->input = op->collective == ROUNDEL_RECEIVE ? NULL : input;
    op->output = needs_output || self->in_place ? output : NULL;
}

/* The most that provide() can need for the values. */
static size_t grant_bytes(const trial *self)
{
    int64_t rows = trial_is_sparse(self) ? 0 : trial_output_rows(self);

    if (self->op.allocate == NULL)
        return 0;
    for (int member = 0; trial_is_sparse(self) && member < trial_recipe(self).count; member++)
        rows += trial_input_rows(self, member);
    return GUARD_BYTES + self->skew + (size_t)rows * trial_row_bytes(self) + GUARD_BYTES;
}

void trial_deliver(trial *self)
{
    if (self->device_copy != NULL)
        self->job->placement->deliver(self);
}

void trial_fetch(trial *self)
{
    if (self->device_copy != NULL) {
        self->job->placement->download(self);
        self->job->placement->release(self);
    }
}

roundel_op *trial_prepare(trial *self, const job *job)
{
    roundel_op *op = &self->op;

    self->job = job;
    self->rows = op->count;
    (void)snprintf(self->name, sizeof self->name, "trial/%" PRIu64, self->seed);
    op->struct_size = sizeof *op;
    op->name = self->name;
    if (self->member_set != NULL)
        op->process_set = self->member_set->process_set;
    if (op->collective == ROUNDEL_SEND && job->rank != self->sender) {
        op->collective = ROUNDEL_RECEIVE;
        op->peer = self->sender;
    }

    describe_input(self);
    if (needs_allocator(self)) {
        op->allocate = provide;
        op->user = self;
    } else {
        self->output_bytes = (size_t)trial_output_rows(self) * trial_row_bytes(self);
    }
    if (op->allocate != NULL || op->collective == ROUNDEL_ALLTOALL ||
        op->collective == ROUNDEL_SEND || op->collective == ROUNDEL_RECEIVE)
        self->in_place = false;
    make_buffers(self);
    make_lists(self);
    if (job->placement != NULL)
        job->placement->upload(self, grant_bytes(self));
    if (!self->withheld)
        trial_deliver(self);
    return op;
}

void trial_forget_results(trial *self)
{
    for (int result = ROUNDEL_RESULT_VALUES; result <= ROUNDEL_RESULT_INDICES; result++) {
        free(self->grants[result].memory);
        self->grants[result] = (grant){.rows = self->grants[result].rows};
    }
}

void trial_discard(trial *self)
{
    if (self->device_copy != NULL)
        self->job->placement->release(self);
    trial_forget_results(self);
    free(self->memory);
}

void trial_submit(trial *self, const job *job)
{
    EXPECT_OK(roundel_submit(job->group, trial_prepare(self, job), &self->request));
}

trial trial_sum(uint64_t seed, int64_t count)
{
    return (trial){
        .op = {.collective = ROUNDEL_ALLREDUCE, .dtype = ROUNDEL_FLOAT32, .count = count},
        .seed = seed,
        .in_place = seed % 2};
}

trial trial_of(roundel_collective collective, uint64_t seed, int64_t rows, int64_t width)
{
    return (trial){.op = {.collective = collective,
                          .dtype = ROUNDEL_FLOAT32,
                          .count = rows,
                          .table_rows = collective == ROUNDEL_SPARSE_ALLREDUCE ? 1000 : 0},
                   .seed = seed,
                   .row_shape = {width},
                   .row_dimensions = 1};
}
