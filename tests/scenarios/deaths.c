/* A rank that dies part of the way through a collective. */
#include <signal.h>

#include "scenario.h"
#include "words.h"

enum {
    /* Far more than the links can buffer. */
    ROWS = 40000,
    WIDTH = 64
};

static void expect_loss(job *job, roundel_status status)
{
    PRINT_FAILURE(ROUNDEL_ERROR_PEER_LOST, status);
    EXPECT_STATUS(ROUNDEL_ERROR_PEER_LOST, roundel_barrier(job->group, "afterwards"));
    job_leave(job);
}

static trial large_trial(const char *argument, const job *job)
{
    trial made = trial_of(collective_in(argument), 1, ROWS, WIDTH);

    made.op.table_rows *= ROWS / 1000;
    made.op.ordered = mentions(argument, "ordered");
    made.op.priority = mentions(argument, "urgent");
    made.op.reduction = mentions(argument, "adasum") ? ROUNDEL_ADASUM : ROUNDEL_SUM;
    if (made.op.collective == ROUNDEL_ALLTOALL)
        made.op.count /= job->size;
    if (made.op.collective == ROUNDEL_SEND) {
        made.sender = job->rank & ~1;
        made.op.peer = job->rank | 1;
    }
    return made;
}

/* It repeats the collective until the test kills a rank. Sends go between neighbours. */
SCENARIO(endless_collective)
{
    job job = job_join();
    trial large = large_trial(argument, &job);
    roundel_status status = ROUNDEL_OK;

    trial_prepare(&large, &job);
    for (int step = 0; status == ROUNDEL_OK; step++) {
        if (step == 2)
            puts("running");
        status = roundel_execute(job.group, &large.op);
        trial_forget_results(&large);
    }
    trial_discard(&large);
    expect_loss(&job, status);
}

static void *die(roundel_result result, const int64_t *shape, int dimensions, size_t bytes,
                 void *user)
{
    (void)result;
    (void)shape;
    (void)dimensions;
    (void)bytes;
    (void)user;
    EXPECT(raise(SIGKILL) == 0);
    return NULL;
}

/* Rank 2 dies in its allocator, when the ranks have agreed to go ahead. One that needed no more of
 * it learns of that in the barrier. */
SCENARIO(death_in_allocator)
{
    job job = job_join();
    trial large = large_trial(argument, &job);

    large.allocated = true;
    trial_prepare(&large, &job);
    if (job.rank == 2)
        large.op.allocate = die;

    roundel_status status = roundel_execute(job.group, &large.op);
    if (status == ROUNDEL_OK) {
        trial_check(&large);
        status = roundel_barrier(job.group, "next");
    } else {
        trial_discard(&large);
    }
    expect_loss(&job, status);
}

/* The test kills rank 2 while the others wait for it in a "join", a receive, or to add a "set". */
SCENARIO(wait_for_the_dead)
{
    job job = job_join();
    int value;
    roundel_op op = {.struct_size = sizeof op, .collective = ROUNDEL_JOIN, .output = &value};

    if (mentions(argument, "receive")) {
        op.collective = ROUNDEL_RECEIVE;
        op.peer = 2;
        op.count = 1;
        op.dtype = ROUNDEL_INT32;
    }
    EXPECT_OK(roundel_barrier(job.group, NULL));
    if (job.rank == 2)
        pause_for_test("running");
    puts("running");
    expect_loss(&job, mentions(argument, "set")
                          ? roundel_add_process_set(job.group, (const int[]){0, 1}, 2, &value)
                          : roundel_execute(job.group, &op));
}
