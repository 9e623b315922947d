/* Every collective in turn, with every result checked, in a job where anything may fail. */
#include "scenario.h"

enum {
    WIDTH = 8,
    /* Past the size at which batches travel in parts. */
    MANY_ROWS = 6000,
    GROUP_LENGTH = 3
};

typedef struct runner {
    job job;
    /* The same on all ranks, as is all that is drawn from it. */
    uint64_t seed;
    bool has_failed;
} runner;

static bool succeeds(runner *self, roundel_status status)
{
    if (status != ROUNDEL_OK && !self->has_failed)
        puts(roundel_last_error());
    self->has_failed |= status != ROUNDEL_OK;
    return status == ROUNDEL_OK;
}

static trial next_trial(runner *self, roundel_collective collective, int64_t most_rows)
{
    self->seed = self->seed * 6364136223846793005U + 1442695040888963407U;
    return trial_of(collective, self->seed >> 32,
                    most_rows - (int64_t)(self->seed >> 40) % (most_rows / 2), WIDTH);
}

static void conclude(runner *self, trial *done, roundel_status status)
{
    if (succeeds(self, status))
        trial_check(done);
    else
        trial_discard(done);
}

static void run_trial(runner *self, trial *next)
{
    if (!self->has_failed && trial_involves(next, &self->job))
        conclude(self, next, roundel_execute(self->job.group, trial_prepare(next, &self->job)));
}

static void check_collectives(runner *self, int64_t most_rows)
{
    static const roundel_op stops[] = {
        {.collective = ROUNDEL_ALLREDUCE},
        {.collective = ROUNDEL_ALLREDUCE, .ordered = 1},
        {.collective = ROUNDEL_ALLREDUCE, .priority = 1},
        {.collective = ROUNDEL_ALLREDUCE, .reduction = ROUNDEL_ADASUM},
        {.collective = ROUNDEL_BROADCAST, .root = 1},
        {.collective = ROUNDEL_ALLGATHER},
        {.collective = ROUNDEL_ALLTOALL},
        {.collective = ROUNDEL_REDUCE_SCATTER},
        {.collective = ROUNDEL_REDUCE, .root = 2},
        {.collective = ROUNDEL_SEND, .peer = 2},
        {.collective = ROUNDEL_SPARSE_ALLREDUCE},
    };

    for (size_t i = 0; i < sizeof stops / sizeof *stops; i++) {
        const roundel_op *stop = &stops[i];
        trial next = next_trial(self, stop->collective, most_rows);

        next.op.ordered = stop->ordered;
        next.op.priority = stop->priority;
        next.op.reduction = stop->reduction;
        next.op.root = stop->root;
        next.op.peer = stop->peer;
        if (stop->collective == ROUNDEL_ALLGATHER || stop->collective == ROUNDEL_ALLTOALL)
            next.spread = UNEVEN;
        run_trial(self, &next);
    }
}

static void check_group(runner *self)
{
    trial trials[GROUP_LENGTH];
    roundel_op ops[GROUP_LENGTH];
    roundel_request *requests[GROUP_LENGTH];

    if (self->has_failed)
        return;
    for (int i = 0; i < GROUP_LENGTH; i++) {
        trials[i] = next_trial(self, ROUNDEL_ALLREDUCE, 10);
        ops[i] = *trial_prepare(&trials[i], &self->job);
    }

    roundel_status status = roundel_submit_grouped(self->job.group, ops, GROUP_LENGTH, requests);
    for (int i = 0; i < GROUP_LENGTH; i++)
        conclude(self, &trials[i], status == ROUNDEL_OK ? roundel_wait(requests[i]) : status);
}

static void check_set(runner *self)
{
    int ranks[] = {0, 2};
    member_set pair = {.count = 2, .ranks = ranks, .hosts = (int[2]){0}, .joined = (bool[2]){0}};
    trial next = next_trial(self, ROUNDEL_ALLREDUCE, 10);
    roundel_group *group = self->job.group;

    if (self->has_failed ||
        !succeeds(self, roundel_add_process_set(group, ranks, 2, &pair.process_set)))
        return;
    next.member_set = &pair;
    run_trial(self, &next);
    if (!self->has_failed)
        succeeds(self, roundel_remove_process_set(group, pair.process_set));
}

/* The others stand in for rank 1's barrier. */
static void check_join(runner *self)
{
    roundel_op op = {.struct_size = sizeof op, .collective = ROUNDEL_JOIN};

    if (!self->has_failed && self->job.rank == 1)
        succeeds(self, roundel_barrier(self->job.group, "alone"));
    if (!self->has_failed)
        succeeds(self, roundel_execute(self->job.group, &op));
}

/* For three ranks or more, on one host. The last line is "done", or the first failure. */
static void travel(uint64_t seed, bool is_endless)
{
    runner self = {.seed = seed};

    if (!succeeds(&self, roundel_init(NULL, &self.job.group)))
        return;
    self.job.rank = roundel_rank(self.job.group);
    self.job.size = roundel_size(self.job.group);
    if (is_endless)
        puts("running");
    do {
        check_collectives(&self, 10);
        check_collectives(&self, MANY_ROWS);
        check_group(&self);
        check_set(&self);
        check_join(&self);
    } while (is_endless && !self.has_failed);
    if (succeeds(&self, roundel_shutdown(self.job.group)) && !self.has_failed)
        puts("done");
}

SCENARIO(all_collectives)
{
    travel(1, false);
}

/* The argument is a seed. */
SCENARIO(all_collectives_forever)
{
    travel((uint64_t)number_in(argument), true);
}
