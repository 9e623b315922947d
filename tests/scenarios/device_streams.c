/* Streams that are slow, captured or particular to a thread, on the double or a GPU. */
#include <signal.h>

#include "device.h"
#include "words.h"

enum {
    SMALL = 300,
    /* Longer than the tests' ROUNDEL_TIMEOUT, and than the grace before an abort. */
    LONG_MICROSECONDS = 2200000
};

static void sleep_long(void *unused)
{
    (void)unused;
    usleep(LONG_MICROSECONDS);
}

/* Rank 1's device has much to do first. The ranks wait for the result, or one "shuts_down". */
SCENARIO(slow_device)
{
    job job = job_join();
    trial sum = trial_sum(2, SMALL);
    gate gate;

    warm_up(&job);
    gate_close(&gate, &job);
    gate_open(&gate);
    if (job.rank == 1)
        EXPECT_CUDA(cudaLaunchHostFunc(gate.stream, sleep_long, NULL));
    submit_behind(&gate, &sum, &job, false, mentions(argument, "shuts_down"));
    EXPECT_OK(roundel_wait(sum.request));
    EXPECT_OK(roundel_shutdown(job.group));
    job.group = NULL;
    trial_check(&sum);
    gate_destroy(&gate);
    job_leave(&job);
}

/* Rank 1 dies while the others' kernels still wait for their own work. */
SCENARIO(failure_behind_work)
{
    job job = job_join();
    trial sum = trial_sum(2, SMALL);
    gate gate;

    warm_up(&job);
    gate_close(&gate, &job);
    gate_open(&gate);
    EXPECT_CUDA(cudaLaunchHostFunc(gate.stream, sleep_long, NULL));
    sum.op.wire_dtype = ROUNDEL_FLOAT16;
    submit_behind(&gate, &sum, &job, false, false);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    EXPECT_OK(roundel_barrier(job.group, NULL));
    if (job.rank == 1)
        EXPECT(raise(SIGKILL) == 0);

    roundel_status status = roundel_wait(sum.request);
    EXPECT_CUDA(cudaStreamQuery(gate.stream));
    printf("%d\n", (int)status);
    trial_discard(&sum);
    gate_destroy(&gate);
    job_leave(&job);
}

/* Rank 1 dies with the collective on its stream, where the others' devices wait for it. */
SCENARIO(device_peer_dies)
{
    job job = job_join();
    trial sum = trial_sum(2, SMALL);
    gate gate;

    warm_up(&job);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    gate_close(&gate, &job);
    if (job.rank != 1)
        gate_open(&gate);
    submit_behind(&gate, &sum, &job, false, job.rank == 1);

    roundel_status status = roundel_wait(sum.request);
    if (job.rank == 1)
        EXPECT(status == ROUNDEL_OK && raise(SIGKILL) == 0);
    trial_discard(&sum);
    gate_destroy(&gate);
    expect_failed_group(&job, status);
}

/* The worker polls the device meanwhile. */
SCENARIO(capture_beside)
{
    job job = job_join();
    trial sum = trial_sum(2, SMALL);
    cudaStream_t captured;
    cudaGraph_t graph;
    gate gate;

    warm_up(&job);
    gate_close(&gate, &job);
    EXPECT_CUDA(cudaStreamCreateWithFlags(&captured, cudaStreamNonBlocking));
    submit_behind(&gate, &sum, &job, false, false);
    EXPECT_CUDA(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    usleep(100000);
    gate_open(&gate);
    EXPECT_OK(roundel_wait(sum.request));
    EXPECT_CUDA(cudaStreamEndCapture(captured, &graph));
    trial_check(&sum);
    EXPECT_CUDA(cudaStreamDestroy(captured));
    gate_destroy(&gate);
    job_leave(&job);
}

static void post(roundel_status status, const char *message, void *user)
{
    (void)message;
    EXPECT(status == ROUNDEL_OK && sem_post(user) == 0);
}

static void sleep_briefly(void *unused)
{
    (void)unused;
    usleep(100000);
}

/* The callback comes on the coordinator's thread, where that handle is another stream. */
SCENARIO(per_thread_stream)
{
    job job = job_join();
    trial sum = trial_sum(2, SMALL);
    trial gather = trial_of(ROUNDEL_ALLGATHER, 3, 20, 3);
    sem_t done;

    warm_up(&job);
    EXPECT(sem_init(&done, 0, 0) == 0);
    sum.withheld = true;
    trial_prepare(&sum, &job);
    device_set_ordering(&sum, cudaStreamPerThread, false, true);
    if (job.rank == 1)
        EXPECT_CUDA(cudaLaunchHostFunc(cudaStreamPerThread, sleep_briefly, NULL));
    trial_deliver(&sum);
    sum.op.callback = post;
    sum.op.user = &done;
    EXPECT_OK(roundel_submit(job.group, &sum.op, NULL));
    EXPECT(sem_wait(&done) == 0);
    trial_check(&sum);

    gather.allocated = true;
    gather.withheld = true;
    trial_prepare(&gather, &job);
    device_set_ordering(&gather, cudaStreamPerThread, false, false);
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_execute(job.group, &gather.op));
    trial_discard(&gather);
    job_leave(&job);
}

static void wait_for_post(void *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

/* Rank 0's stream gets work that never ends by itself, after its submit and before the others'. */
SCENARIO(gather_overlaps)
{
    job job = job_join();
    trial gather = trial_of(ROUNDEL_ALLGATHER, 3, 20, 3);
    sem_t later_work;
    gate gate;

    warm_up(&job);
    EXPECT(sem_init(&later_work, 0, 0) == 0);
    gate_close(&gate, &job);
    gate_open(&gate);
    gather.allocated = true;
    gather.op.allocator_is_ordered = 1;
    if (job.rank != 0)
        EXPECT_OK(roundel_barrier(job.group, "submitted"));
    submit_behind(&gate, &gather, &job, false, false);
    if (job.rank == 0) {
        EXPECT_CUDA(cudaLaunchHostFunc(gate.stream, wait_for_post, &later_work));
        EXPECT_OK(roundel_barrier(job.group, "submitted"));
    }
    EXPECT_OK(roundel_wait(gather.request));
    EXPECT(sem_post(&later_work) == 0);
    trial_check(&gather);
    gate_destroy(&gate);
    job_leave(&job);
}
