/* Every collective, dtype and reduction, at awkward sizes, bit for bit against the reference.
 *
 * Run it under any launcher, with any transport and options. Each rank submits a round of
 * operations in an order of its own, with pauses, so batches differ from run to run.
 *
 * Usage: conformance [SEED] */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "trial.h"

enum {
    ROUND_LENGTH = 96
};

typedef struct suite {
    job job;
    /* The same on every rank, and different on each. */
    uint64_t shared_random;
    uint64_t own_random;
    trial round[ROUND_LENGTH];
    int length;
    int total;
} suite;

static void run_round(suite *self)
{
    int order[ROUND_LENGTH] = {0};

    for (int i = 0; i < self->length; i++) {
        int other = (int)(random_next(&self->own_random) % (uint64_t)(i + 1));

        order[i] = order[other];
        order[other] = i;
        trial_prepare(&self->round[i], &self->job);
    }
    for (int i = 0; i < self->length; i++) {
        trial *next = &self->round[order[i]];

        if (random_next(&self->own_random) % 32 == 0)
            usleep(random_next(&self->own_random) % 500);
        EXPECT_OK(roundel_submit(self->job.group, &next->op, &next->request));
    }
    for (int i = 0; i < self->length; i++)
        EXPECT_OK(roundel_wait(self->round[i].request));
    for (int i = 0; i < self->length; i++)
        trial_check(&self->round[i]);
    self->total += self->length;
    self->length = 0;
}

static uint64_t pick(suite *self, uint64_t choices)
{
    return random_next(&self->shared_random) % choices;
}

static void add(suite *self, roundel_op op)
{
    self->round[self->length++] = (trial){.op = op,
                                          .seed = random_next(&self->shared_random),
                                          .in_place = random_next(&self->own_random) % 2,
                                          .skew = random_next(&self->own_random) % 8};
    if (self->length == ROUND_LENGTH)
        run_round(self);
}

/* Nothing, less than a part for each rank, and either side of where parts are cut. */
static void add_small_sizes(suite *self, roundel_op op)
{
    const int64_t counts[] = {0, 1, self->job.size - 1, 16 * self->job.size + 1,
                              15 + (int64_t)pick(self, 700)};

    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        op.count = counts[i];
        add(self, op);
    }
}

static void add_reductions(suite *self, roundel_op op)
{
    for (op.reduction = ROUNDEL_SUM; op.reduction <= ROUNDEL_PRODUCT; op.reduction++) {
        roundel_op scaled = op;

        if (op.dtype == ROUNDEL_BOOL && op.reduction == ROUNDEL_AVERAGE)
            continue;
        add_small_sizes(self, op);
        scaled.prescale = self->job.flavour == EXACT ? 0.5 : 0.37;
        scaled.postscale = -3;
        scaled.count = 1 + (int64_t)pick(self, 300);
        if (op.dtype != ROUNDEL_BOOL)
            add(self, scaled);
    }
}

/* Several chunks, with small tensors to be fused on either side. */
static void add_large(suite *self, roundel_op op, int64_t bytes)
{
    for (int i = 0; i < 3; i++) {
        op.count =
            (i == 1 ? bytes / (int64_t)reference_bytes(op.dtype) : 0) + (int64_t)pick(self, 999);
        add(self, op);
    }
}

int main(int argc, char **argv)
{
    static suite self;
    uint64_t seed = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;

    self.job = job_join();
    self.shared_random = seed;
    self.own_random = seed * ROUNDEL_MAX_RANKS + (uint64_t)self.job.rank + 1;

    for (roundel_dtype dtype = ROUNDEL_INT8; dtype <= ROUNDEL_BOOL; dtype++) {
        int root = (int)pick(&self, (uint64_t)self.job.size);

        add_reductions(&self, (roundel_op){.collective = ROUNDEL_ALLREDUCE, .dtype = dtype});
        add_small_sizes(
            &self, (roundel_op){.collective = ROUNDEL_BROADCAST, .dtype = dtype, .root = root});
    }

    roundel_op large = {.collective = ROUNDEL_ALLREDUCE, .dtype = ROUNDEL_FLOAT64};
    add_large(&self, large, 2 << 20);
    large.reduction = ROUNDEL_AVERAGE;
    large.dtype = ROUNDEL_BFLOAT16;
    add_large(&self, large, 100 << 10);
    large.dtype = ROUNDEL_INT8;
    add_large(&self, large, 70 << 10);
    large = (roundel_op){
        .collective = ROUNDEL_BROADCAST, .dtype = ROUNDEL_INT64, .root = self.job.size - 1};
    add_large(&self, large, 5 << 20);
    run_round(&self);

    EXPECT_OK(roundel_barrier(self.job.group, NULL));
    printf("%d operations conform\n", self.total);
    job_leave(&self.job);
    return 0;
}
