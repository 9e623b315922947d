/* Device tensors, in scenarios that need the double to count work or to lose a peer. */
#include <signal.h>

#include "device.h"
#include "double.h"
#include "words.h"

enum {
    FUSED = 50,
    SMALL = 300,
    LARGE = 1 << 20
};

/* Prints the NCCL launches, NCCL calls and kernels that "fused" tensors take, or a large one. */
SCENARIO(device_work)
{
    static trial all[FUSED];
    job job = job_join();
    int count = mentions(argument, "fused") ? FUSED : 1;
    roundel_op ops[FUSED];
    roundel_request *requests[FUSED];
    long before[DOUBLE_COUNTERS];

    warm_up(&job);
    for (int i = 0; i < count; i++) {
        all[i] = trial_sum(2 + (uint64_t)i, count > 1 ? SMALL + i : LARGE);
        ops[i] = *trial_prepare(&all[i], &job);
    }
    for (double_counter each = 0; each < DOUBLE_COUNTERS; each++)
        before[each] = double_count(each);

    EXPECT_OK(roundel_submit_grouped(job.group, ops, count, requests));
    for (int i = 0; i < count; i++) {
        all[i].request = requests[i];
        trial_finish(&all[i]);
    }
    for (double_counter each = 0; each <= DOUBLE_MOVE_LAUNCHES; each++)
        printf("%ld ", double_count(each) - before[each]);
    job_leave(&job);
}

/* NCCL loses rank 1, which Roundel's own links go on reaching. */
SCENARIO(device_links_cut)
{
    job job = job_join();
    trial sum = trial_sum(2, SMALL);

    warm_up(&job);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    if (job.rank == 1)
        double_cut_links();
    trial_prepare(&sum, &job);
    sum.op.stream_ordered = mentions(argument, "stream_ordered");

    roundel_status status = roundel_execute(job.group, &sum.op);
    if (sum.op.stream_ordered && status == ROUNDEL_OK) {
        /* Nothing is pending any more, and yet the failure must free the stream. */
        EXPECT_CUDA(cudaStreamSynchronize(sum.op.stream));
        status = roundel_barrier(job.group, NULL);
    }
    trial_discard(&sum);
    expect_failed_group(&job, status);
}

/* Work on two communicators is stuck on one stream, with that of the "older" or the newer first. */
SCENARIO(device_sets_stuck)
{
    job job = job_join();
    member_set both = member_set_add(&job, (const int[]){0, 1}, 2);
    trial sums[] = {trial_sum(2, SMALL), trial_sum(3, SMALL), trial_sum(4, SMALL)};

    sums[0].member_set = sums[1 + mentions(argument, "older")].member_set = &both;
    warm_up(&job);
    trial_run(&sums[0], &job);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    double_cut_links();

    trial_prepare(&sums[1], &job)->stream_ordered = 1;
    trial_prepare(&sums[2], &job)->stream_ordered = 0;
    EXPECT_OK(roundel_execute(job.group, &sums[1].op));

    roundel_status status = roundel_execute(job.group, &sums[2].op);
    EXPECT_CUDA(cudaStreamSynchronize(sums[1].op.stream));
    trial_discard(&sums[1]);
    trial_discard(&sums[2]);
    member_set_free(&both);
    expect_failed_group(&job, status);
}

/* One CUDA call of rank 1 fails in its first operation, after as many as the argument says. Prints
 * that call, and then the error or "right". */
SCENARIO(device_call_fails)
{
    job job = job_join();
    trial sum = trial_sum(2, SMALL);

    /* It then needs scratch memory and kernels. */
    sum.op.wire_dtype = ROUNDEL_FLOAT16;
    trial_prepare(&sum, &job)->stream_ordered = 0;
    if (job.rank == 1)
        double_plan_failure(number_in(argument));

    roundel_status status = roundel_execute(job.group, &sum.op);
    const char *failed = double_end_failure();

    printf("%s\n%s\n", failed != NULL ? failed : "none",
           status == ROUNDEL_OK ? "right" : roundel_last_error());
    if (status == ROUNDEL_OK)
        trial_check(&sum);
    else
        trial_discard(&sum);
    (void)roundel_shutdown(job.group);
    job.group = NULL;
    job_leave(&job);
}

/* In an elastic job, the rank of that number dies after each sum, until two are left. */
SCENARIO(device_recovers)
{
    job job = job_join();

    for (;;) {
        trial sum = trial_sum(2, SMALL);
        long launches = double_count(DOUBLE_NCCL_LAUNCHES);

        trial_run(&sum, &job);
        printf("%d:%s ", job.size,
               double_count(DOUBLE_NCCL_LAUNCHES) > launches ? "nccl" : "staged");
        if (job.size == 2)
            break;

        roundel_status status = roundel_commit(job.group, 0);
        if (job.rank == (int)strtol(argument, NULL, 10))
            EXPECT(fflush(stdout) == 0 && raise(SIGKILL) == 0);
        EXPECT(status != ROUNDEL_OK || roundel_barrier(job.group, NULL) != ROUNDEL_OK);
        EXPECT_OK(roundel_recover(&job.group));
        job.rank = roundel_rank(job.group);
        job.size = roundel_size(job.group);
    }
    job_leave(&job);
}
