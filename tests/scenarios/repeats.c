/* Steps that repeat, which the ranks of a host match among themselves, and departures from them. */
#include <sched.h>

#include "scenario.h"

enum {
    TENSORS = 12,
    ODD_ONE = 7
};

typedef enum departure {
    NONE,
    REVERSED,
    WIDER,
    URGENT,
    AFTER_A_RECEIVE,
    DEPARTURES
} departure;

/* Sizes from one element to several chunks, with ends that fall anywhere within a chunk. */
static trial tensor_of(int step, int index)
{
    static const roundel_dtype dtypes[] = {ROUNDEL_FLOAT32, ROUNDEL_FLOAT64, ROUNDEL_BFLOAT16};
    trial self =
        trial_sum((uint64_t)step * TENSORS + (uint64_t)index, 1 + 13 * index * index * index);

    self.op.dtype = dtypes[index % 4 == 3 ? 1 + index / 8 : 0];
    self.in_place = step % 2 == 0;
    return self;
}

/* Only the last rank departs. An all-reduce that it gets wrong fails on all, and no other does. */
static void take_step(const job *job, int step, departure departure)
{
    bool departs = job->rank == job->size - 1;
    trial tensors[TENSORS];
    char names[TENSORS][16];

    for (int i = 0; i < TENSORS; i++) {
        int index = departs && departure == REVERSED ? TENSORS - 1 - i : i;
        trial *each = &tensors[index];

        *each = tensor_of(step, index);
        each->op.count += departs && departure == WIDER && index == ODD_ONE;
        each->op.priority = departure == URGENT && index == ODD_ONE;
        (void)snprintf(names[index], sizeof names[index], "layer %d", index);
        trial_prepare(each, job)->name = names[index];
        EXPECT_OK(roundel_submit(job->group, &each->op, &each->request));
    }
    for (int i = 0; i < TENSORS; i++) {
        if (departure == WIDER && i == ODD_ONE) {
            PRINT_FAILURE(ROUNDEL_ERROR_MISMATCH, roundel_wait(tensors[i].request));
            trial_check_untouched(&tensors[i]);
        } else {
            trial_finish(&tensors[i]);
        }
    }
}

SCENARIO(repeated_steps)
{
    job job = job_join();
    int step = 0;

    for (departure departure = NONE; departure < DEPARTURES; departure++) {
        trial message = trial_of(ROUNDEL_SEND, 1000, 5, 3);
        bool has_message = departure == AFTER_A_RECEIVE;

        message.op.peer = job.size - 1;
        if (has_message && job.rank == message.op.peer)
            trial_submit(&message, &job);
        take_step(&job, step++, departure);
        if (has_message && job.rank == 0)
            trial_submit(&message, &job);
        if (has_message && trial_involves(&message, &job))
            trial_finish(&message);
        for (int i = 0; i < 2; i++)
            take_step(&job, step++, NONE);
    }
    job_leave(&job);
}

/* The last rank sends only once its all-reduce is pending, and rank 0 submits its own only once it
 * has received. */
SCENARIO(send_behind_proposal)
{
    job job = job_join();
    trial sum = trial_sum(1, 10);
    trial message = trial_of(ROUNDEL_SEND, 2, 5, 3);

    message.sender = job.size - 1;
    if (job.rank != 0)
        trial_submit(&sum, &job);
    if (trial_involves(&message, &job))
        trial_run(&message, &job);
    if (job.rank == 0)
        trial_submit(&sum, &job);
    trial_finish(&sum);
    job_leave(&job);
}

/* Ranks that begin on one core move apart by changing their affinity, and must put it back. */
SCENARIO(affinity_is_kept)
{
    job job = job_join();
    cpu_set_t allowed, now;
    int first = 0;

    EXPECT(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    while (!CPU_ISSET(first, &allowed))
        first++;
    CPU_ZERO(&now);
    CPU_SET(first, &now);
    EXPECT(sched_setaffinity(0, sizeof now, &now) == 0);
    EXPECT_OK(roundel_barrier(job.group, "together"));
    EXPECT(sched_setaffinity(0, sizeof allowed, &allowed) == 0);
    for (int i = 0; i < 200; i++)
        EXPECT_OK(roundel_barrier(job.group, "apart"));
    EXPECT(sched_getaffinity(0, sizeof now, &now) == 0 && CPU_EQUAL(&now, &allowed));
    job_leave(&job);
}

/* The last rank is alive, and never submits. The others' round is open when the group ends. */
SCENARIO(round_never_ends)
{
    job job = job_join();
    trial sum = trial_sum(1, 10);

    if (job.rank == job.size - 1) {
        pause_for_test("idle");
    } else {
        PRINT_FAILURE(ROUNDEL_ERROR_TIMEOUT, roundel_execute(job.group, trial_prepare(&sum, &job)));
        trial_check_untouched(&sum);
    }
    job_leave(&job);
}
