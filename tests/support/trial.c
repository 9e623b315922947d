#include "trial.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FENCE_BYTES = 64,
    FENCE = 0xa5
};

job job_join(void)
{
    const char *algorithm = getenv("ROUNDEL_ALGORITHM");
    char *hosts = getenv("TEST_HOSTS");
    job self = {.flavour = algorithm != NULL && strcmp(algorithm, "ring") == 0 ? EXACT : MIXED};

    EXPECT_OK(roundel_init(NULL, &self.group));
    self.rank = roundel_rank(self.group);
    self.size = roundel_size(self.group);
    if (hosts != NULL) {
        self.hosts = allocate((size_t)self.size * sizeof(int));
        for (int rank = 0; rank < self.size; rank++)
            self.hosts[rank] = (int)strtol(hosts + (rank > 0), &hosts, 10);
    }
    return self;
}

void job_leave(job *self)
{
    EXPECT_OK(roundel_shutdown(self->group));
    free(self->hosts);
}

static sample sample_of(const trial *self)
{
    return (sample){self->op.dtype, self->job->flavour, self->seed};
}

static size_t bytes_of(const trial *self)
{
    return (size_t)self->op.count * reference_bytes(self->op.dtype);
}

roundel_op *trial_prepare(trial *self, const job *job)
{
    size_t stride = FENCE_BYTES + self->skew + bytes_of(self);

    self->job = job;
    self->memory = memset(allocate(2 * stride + FENCE_BYTES), FENCE, 2 * stride + FENCE_BYTES);
    (void)snprintf(self->name, sizeof self->name, "trial/%" PRIu64, self->seed);

    char *input = self->memory + FENCE_BYTES + self->skew;
    reference_fill(input, sample_of(self), job->rank, 0, self->op.count);
    self->op.struct_size = sizeof self->op;
    self->op.name = self->name;
    self->op.input = input;
    self->op.output = self->in_place ? input : input + stride;
    return &self->op;
}

static void expect_fences(const trial *self, const unsigned char *data, size_t bytes)
{
    for (size_t i = 0; i < FENCE_BYTES; i++) {
        if (data[bytes + i] != FENCE || *(data - 1 - i) != FENCE)
            FAIL("%s: a byte beside a buffer was overwritten", self->name);
    }
}

void trial_check(trial *self)
{
    const roundel_op *op = &self->op;
    const job *job = self->job;
    size_t width = reference_bytes(op->dtype);
    char *wanted = allocate(bytes_of(self));
    recipe recipe = {op->reduction, op->prescale, op->postscale, job->size, NULL, job->hosts};

    if (op->collective == ROUNDEL_BROADCAST)
        reference_fill(wanted, sample_of(self), op->root, 0, op->count);
    else
        reference_reduce(wanted, sample_of(self), &recipe, 0, op->count);
    expect_elements(self->name, op->output, wanted, op->count, width);

    if (!self->in_place) {
        reference_fill(wanted, sample_of(self), job->rank, 0, op->count);
        expect_elements("the input", op->input, wanted, op->count, width);
    }
    expect_fences(self, op->input, bytes_of(self));
    expect_fences(self, op->output, bytes_of(self));
    free(wanted);
    free(self->memory);
}

void trial_run(trial *self, const job *job)
{
    EXPECT_OK(roundel_execute(job->group, trial_prepare(self, job)));
    trial_check(self);
}

trial trial_sum(uint64_t seed, int64_t count)
{
    return (trial){
        .op = {.collective = ROUNDEL_ALLREDUCE, .dtype = ROUNDEL_FLOAT32, .count = count},
        .seed = seed,
        .in_place = seed % 2};
}
