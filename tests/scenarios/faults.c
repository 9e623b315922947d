/* Ranks that disagree, leave or die. */
#include <pthread.h>
#include <signal.h>

#include "scenario.h"

/* Rank 2 differs in the field that the argument names. */
SCENARIO(mismatch)
{
    static float data[512 * 10 * 2];
    job job = job_join();
    int64_t shape[] = {256, 10};
    trial beside = trial_sum(1, 1000);
    roundel_op op = {.struct_size = sizeof op,
                     .collective =
                         strcmp(argument, "root") == 0 ? ROUNDEL_BROADCAST : ROUNDEL_ALLREDUCE,
                     .name = "dense_1/kernel",
                     .input = data,
                     .output = data,
                     .shape = shape,
                     .dimensions = 2,
                     .dtype = ROUNDEL_FLOAT32};
    roundel_op agreed = op;
    int64_t other[] = {strcmp(argument, "all") == 0 ? job.rank : 512, 10};

    if (strcmp(argument, "all") == 0 || (job.rank == 2 && strstr(argument, "shape") != NULL))
        op.shape = other;
    if (job.rank == 2) {
        op.dtype = strstr(argument, "dtype") != NULL ? ROUNDEL_INT32 : op.dtype;
        op.reduction = strcmp(argument, "reduction") == 0 ? ROUNDEL_MAX : op.reduction;
        op.prescale = strcmp(argument, "prescale") == 0 ? 1 + 0x1p-52 : 1;
        op.collective = strcmp(argument, "collective") == 0 ? ROUNDEL_BARRIER : op.collective;
        op.root = 1;
    }

    data[0] = (float)job.rank;
    EXPECT_OK(roundel_submit(job.group, trial_prepare(&beside, &job), &beside.request));
    PRINT_FAILURE(ROUNDEL_ERROR_MISMATCH, roundel_execute(job.group, &op));
    EXPECT(data[0] == (float)job.rank);
    EXPECT_OK(roundel_wait(beside.request));
    trial_check(&beside);
    EXPECT_OK(roundel_execute(job.group, &agreed));
    job_leave(&job);
}

SCENARIO(duplicate)
{
    job job = job_join();
    trial first = trial_sum(5, 100);

    trial_prepare(&first, &job);
    if (job.rank == 1) {
        EXPECT_OK(roundel_submit(job.group, &first.op, &first.request));
        PRINT_FAILURE(ROUNDEL_ERROR_DUPLICATE, roundel_execute(job.group, &first.op));
    }
    EXPECT_OK(roundel_barrier(job.group, NULL));
    EXPECT_OK(job.rank == 1 ? roundel_wait(first.request) : roundel_execute(job.group, &first.op));
    trial_check(&first);
    job_leave(&job);
}

static void expect_group_to_have_failed(job *job, roundel_status status, roundel_status expected)
{
    puts(roundel_last_error());
    EXPECT(status == expected);
    EXPECT_STATUS(expected, roundel_barrier(job->group, "afterwards"));
    job_leave(job);
}

static void reduce_until_failure(int64_t count, roundel_status expected)
{
    job job = job_join();
    float *data = allocate((size_t)count * sizeof(float));
    roundel_status status = ROUNDEL_OK;

    for (int step = 0; status == ROUNDEL_OK; step++) {
        if (step == 3)
            puts("running");
        status =
            roundel_allreduce(job.group, "big", data, data, count, ROUNDEL_FLOAT32, ROUNDEL_SUM);
    }
    expect_group_to_have_failed(&job, status, expected);
    free(data);
}

/* It reduces that many elements until the test kills a rank. */
SCENARIO(endless)
{
    reduce_until_failure(number_in(argument), ROUNDEL_ERROR_PEER_LOST);
}

/* Likewise, until the test freezes a rank or cuts it off. */
SCENARIO(until_timeout)
{
    reduce_until_failure(number_in(argument), ROUNDEL_ERROR_TIMEOUT);
}

SCENARIO(exit_after_init)
{
    job job = job_join();
    trial lost = trial_sum(1, 100000);

    if (job.rank == number_in(argument))
        _Exit(0);
    expect_group_to_have_failed(&job, roundel_execute(job.group, trial_prepare(&lost, &job)),
                                ROUNDEL_ERROR_PEER_LOST);
    free(lost.memory);
}

/* Nobody shuts down, and each rank goes as soon as its last call has returned. */
SCENARIO(exit_without_shutdown)
{
    static job job;
    static trial last;
    static trial pending;

    job = job_join();
    pending = trial_sum(100 + (uint64_t)job.rank, 10);
    EXPECT_OK(roundel_submit(job.group, trial_prepare(&pending, &job), &pending.request));
    last = trial_sum(1, number_in(argument));
    EXPECT_OK(roundel_execute(job.group, trial_prepare(&last, &job)));
    exit(42);
}

static void *wait_in_vain(void *request)
{
    EXPECT_STATUS(ROUNDEL_ERROR_SHUTDOWN, roundel_wait(request));
    return NULL;
}

/* One rank shuts down with requests and a waiting thread, while the others wait for it. */
SCENARIO(early_shutdown)
{
    job job = job_join();
    roundel_op op = {.struct_size = sizeof op, .collective = ROUNDEL_BARRIER};
    roundel_request *for_thread;
    roundel_request *for_later;
    pthread_t thread;

    if (job.rank != number_in(argument)) {
        PRINT_FAILURE(ROUNDEL_ERROR_SHUTDOWN, roundel_barrier(job.group, "never"));
        job_leave(&job);
        return;
    }
    EXPECT_OK(roundel_submit(job.group, &op, &for_thread));
    EXPECT_OK(roundel_submit(job.group, &op, &for_later));
    EXPECT(pthread_create(&thread, NULL, wait_in_vain, for_thread) == 0);
    job_leave(&job);
    EXPECT(pthread_join(thread, NULL) == 0);
    PRINT_FAILURE(ROUNDEL_ERROR_SHUTDOWN, roundel_wait(for_later));
}

/* The test stops rank 0 during the pause. */
SCENARIO(shutdown_when_told)
{
    job job = job_join();

    EXPECT_OK(roundel_barrier(job.group, NULL));
    pause_for_test("joined");
    PRINT_FAILURE(ROUNDEL_ERROR_TIMEOUT, roundel_shutdown(job.group));
}
