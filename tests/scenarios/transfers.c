/* Sends and receives that are under way together. */
#include "scenario.h"

enum {
    /* More float32 values than any link holds for a peer that does not read. */
    LARGE_COUNT = 16 << 20,
    /* Several chunks. */
    MODEST_COUNT = 300000
};

static trial transfer(int sender, int receiver, int64_t count)
{
    trial made = trial_of(ROUNDEL_SEND, (uint64_t)sender * 1000 + (uint64_t)receiver, count, 1);

    made.sender = sender;
    made.op.peer = receiver;
    return made;
}

static roundel_op barrier_with(roundel_callback callback, void *user)
{
    return (roundel_op){.struct_size = sizeof(roundel_op),
                        .collective = ROUNDEL_BARRIER,
                        .name = "stall",
                        .callback = callback,
                        .user = user};
}

/* Nothing moves on a rank while its callback runs. */
static void stall(roundel_status status, const char *message, void *user)
{
    (void)message;
    (void)user;
    EXPECT(status == ROUNDEL_OK);
    pause_for_test("stalled");
}

typedef struct sender {
    trial *large;
    roundel_request *barrier;
} sender;

/* Both are submitted in one turn, so the barrier is ready as soon as the send is. */
static void start_sending(roundel_status status, const char *message, void *user)
{
    sender *self = user;
    roundel_group *group = self->large->job->group;
    roundel_op barrier = barrier_with(NULL, NULL);

    (void)message;
    EXPECT(status == ROUNDEL_OK);
    EXPECT_OK(roundel_submit(group, &self->large->op, &self->large->request));
    EXPECT_OK(roundel_submit(group, &barrier, &self->barrier));
}

/* Rank 1 stalls as rank 0's large send to it begins. Rank 0 then receives from rank 2, and prints
 * whether the send is still pending. */
SCENARIO(stalled_receiver)
{
    job job = job_join();
    trial large = transfer(0, 1, LARGE_COUNT);
    trial small = transfer(2, 0, MODEST_COUNT);
    sender own = {.large = &large};
    roundel_op barrier = barrier_with(job.rank == 1 ? stall : NULL, NULL);
    roundel_op gate = {.struct_size = sizeof gate, .collective = ROUNDEL_BARRIER, .user = &own};

    if (job.rank == 0) {
        trial_prepare(&large, &job);
        gate.callback = start_sending;
    } else {
        if (job.rank == 1)
            trial_submit(&large, &job);
        EXPECT_OK(roundel_submit(job.group, &barrier, &own.barrier));
    }
    EXPECT_OK(roundel_execute(job.group, &gate));
    EXPECT_OK(roundel_wait(own.barrier));
    if (trial_involves(&small, &job))
        trial_run(&small, &job);
    if (job.rank == 0) {
        puts(roundel_test(large.request) ? "done" : "pending");
        (void)fflush(stdout);
    }
    if (trial_involves(&large, &job))
        trial_finish(&large);
    EXPECT_OK(roundel_barrier(job.group, "end"));
    job_leave(&job);
}

/* Every rank sends to every other at once, each in an order of its own. */
SCENARIO(all_pairs)
{
    job job = job_join();
    int count = 2 * (job.size - 1);
    trial *all = calloc((size_t)count, sizeof *all);

    EXPECT(all != NULL);
    for (int i = 0; i < count; i++) {
        int peer = (job.rank + 1 + (i / 2 + job.rank * 3) % (job.size - 1)) % job.size;

        all[i] = (i + job.rank) % 2 == 0 ? transfer(job.rank, peer, MODEST_COUNT)
                                         : transfer(peer, job.rank, MODEST_COUNT);
        trial_prepare(&all[i], &job);
    }
    for (int i = 0; i < count; i++)
        EXPECT_OK(roundel_submit(job.group, &all[i].op, &all[i].request));
    for (int i = 0; i < count; i++)
        trial_finish(&all[i]);
    free(all);
    EXPECT_OK(roundel_barrier(job.group, "end"));
    job_leave(&job);
}
