/* Device tensors: streams, refusals and joins. These run on the double and on a GPU alike. */
#include "device.h"

#include "words.h"

enum {
    COUNT = 1000,
    /* Ample time for an operation that ignored the gate to finish. */
    GRACE_MICROSECONDS = 50000
};

static void wait_until_opened(void *argument)
{
    gate *self = argument;

    while (sem_wait(&self->opened) != 0)
        continue;
}

void gate_close(gate *self, const job *job)
{
    device_choose(job);
    EXPECT(sem_init(&self->opened, 0, 0) == 0);
    EXPECT_CUDA(cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking));
    EXPECT_CUDA(cudaLaunchHostFunc(self->stream, wait_until_opened, self));
}

void gate_open(gate *self)
{
    EXPECT(sem_post(&self->opened) == 0);
}

void gate_destroy(gate *self)
{
    EXPECT_CUDA(cudaStreamSynchronize(self->stream));
    EXPECT_CUDA(cudaStreamDestroy(self->stream));
    EXPECT(sem_destroy(&self->opened) == 0);
}

void submit_behind(gate *gate, trial *self, const job *job, bool by_event, bool stream_ordered)
{
    self->withheld = true;
    trial_prepare(self, job);
    device_set_ordering(self, gate->stream, by_event, stream_ordered);
    trial_deliver(self);
    EXPECT_OK(roundel_submit(job->group, &self->op, &self->request));
}

void warm_up(const job *job)
{
    trial first = trial_sum(0, COUNT);

    trial_run(&first, job);
}

void expect_failed_group(job *job, roundel_status status)
{
    EXPECT(status != ROUNDEL_OK);
    printf("%d %s\n", (int)status, roundel_last_error());
    EXPECT(roundel_barrier(job->group, "afterwards") != ROUNDEL_OK);
    job_leave(job);
}

/* The wait returns before the gate opens, or the scenario hangs. */
SCENARIO(stream_ordered)
{
    job job = job_join();
    trial sum = trial_sum(2, COUNT);
    gate gate;

    warm_up(&job);
    gate_close(&gate, &job);
    submit_behind(&gate, &sum, &job, mentions(argument, "event"), true);
    EXPECT_OK(roundel_wait(sum.request));
    gate_open(&gate);
    trial_check(&sum);
    gate_destroy(&gate);
    job_leave(&job);
}

SCENARIO(late_input)
{
    job job = job_join();
    trial sum = trial_sum(2, COUNT);
    gate gate;

    warm_up(&job);
    gate_close(&gate, &job);
    submit_behind(&gate, &sum, &job, mentions(argument, "event"), false);
    usleep(GRACE_MICROSECONDS);
    EXPECT(!roundel_test(sum.request));
    gate_open(&gate);
    trial_finish(&sum);
    gate_destroy(&gate);
    job_leave(&job);
}

/* Every rank prints why it was refused, and the group carries on. */
SCENARIO(device_refusal)
{
    job job = job_join();
    trial sum = trial_sum(2, COUNT);
    roundel_op op = *trial_prepare(&sum, &job);
    static float on_host[COUNT];

    if (mentions(argument, "later"))
        warm_up(&job);
    if (mentions(argument, "input"))
        op.input = on_host;
    if (mentions(argument, "output"))
        op.output = on_host;
    if (mentions(argument, "neighbour"))
        op.device++;
    if (mentions(argument, "absent"))
        op.device = 99;
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_execute(job.group, &op));
    EXPECT_OK(roundel_execute(job.group, &sum.op));
    trial_check(&sum);
    job_leave(&job);
}

/* Like device_refusal, for a stream that is being captured. It may come with an "event". */
SCENARIO(device_capture)
{
    job job = job_join();
    trial sum = trial_sum(2, COUNT);
    roundel_op op = *trial_prepare(&sum, &job);
    cudaStream_t stream;
    cudaEvent_t event;
    cudaGraph_t graph;

    warm_up(&job);
    EXPECT_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    EXPECT_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    op.stream = stream;
    op.ready_event = mentions(argument, "event") ? event : NULL;
    op.stream_ordered = 1;
    EXPECT_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_execute(job.group, &op));
    EXPECT_CUDA(cudaStreamEndCapture(stream, &graph));
    EXPECT_CUDA(cudaEventDestroy(event));
    EXPECT_CUDA(cudaStreamDestroy(stream));
    EXPECT_OK(roundel_execute(job.group, &sum.op));
    trial_check(&sum);
    job_leave(&job);
}

static void *grant_host_memory(roundel_result result, const int64_t *shape, int dimensions,
                               size_t bytes, void *user)
{
    static float on_host[COUNT];

    (void)result;
    (void)shape;
    (void)dimensions;
    (void)user;
    EXPECT(bytes <= sizeof on_host);
    return on_host;
}

/* Rank 1's allocator gives memory that is not on the device. */
SCENARIO(device_result_on_host)
{
    job job = job_join();
    trial gather = trial_of(ROUNDEL_ALLGATHER, 2, 20, 3);

    gather.allocated = true;
    trial_prepare(&gather, &job);
    if (job.rank == 1) {
        gather.op.allocate = grant_host_memory;
        PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_execute(job.group, &gather.op));
        trial_discard(&gather);
    } else {
        EXPECT_OK(roundel_execute(job.group, &gather.op));
        trial_check(&gather);
    }
    warm_up(&job);
    job_leave(&job);
}

/* For settings under which no device tensor can work. */
SCENARIO(devices_unusable)
{
    job job = job_join();
    trial sum = trial_sum(2, COUNT);

    PRINT_FAILURE(mentions(argument, "system") ? ROUNDEL_ERROR_SYSTEM : ROUNDEL_ERROR_INVALID,
                  roundel_execute(job.group, trial_prepare(&sum, &job)));
    trial_check_untouched(&sum);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    job_leave(&job);
}

/* Rank 1 gives host memory. */
SCENARIO(memories_differ)
{
    job job = job_join();
    struct job chosen = job;
    trial sum = trial_sum(2, COUNT);

    if (job.rank == 1)
        chosen.placement = NULL;
    PRINT_FAILURE(ROUNDEL_ERROR_MISMATCH, roundel_execute(job.group, trial_prepare(&sum, &chosen)));
    trial_check_untouched(&sum);
    warm_up(&job);
    job_leave(&job);
}

/* One rank joins before its first tensor. Afterwards it takes part like the others. */
SCENARIO(join_without_a_device)
{
    static const roundel_collective collectives[] = {ROUNDEL_ALLREDUCE, ROUNDEL_ALLGATHER,
                                                     ROUNDEL_REDUCE_SCATTER};
    job job = job_join();
    member_set all = member_set_of_all(&job);
    roundel_op join = {.struct_size = sizeof join, .collective = ROUNDEL_JOIN};

    all.joined[number_in(argument)] = true;
    for (size_t i = 0; i < sizeof collectives / sizeof *collectives; i++) {
        trial each = trial_of(collectives[i], 1 + i, 20, 3);

        each.member_set = &all;
        if (trial_involves(&each, &job))
            trial_run(&each, &job);
    }
    EXPECT_OK(roundel_execute(job.group, &join));
    warm_up(&job);
    member_set_free(&all);
    job_leave(&job);
}

/* In either order, and with whatever would take a host tensor off the device's lane. */
SCENARIO(mixed_unit)
{
    job job = job_join();
    struct job on_host = job;

    on_host.placement = NULL;
    for (int way = 0; way < 4; way++) {
        trial sums[] = {trial_sum(2 * (uint64_t)way, COUNT),
                        trial_sum(2 * (uint64_t)way + 1, COUNT)};
        roundel_request *requests[2];
        roundel_op ops[2];

        for (int i = 0; i < 2; i++) {
            ops[i] = *trial_prepare(&sums[i], i == way % 2 ? &job : &on_host);
            ops[i].priority = 1;
            ops[i].ordered = way / 2;
        }
        EXPECT_OK(roundel_submit_grouped(job.group, ops, 2, requests));
        for (int i = 0; i < 2; i++) {
            sums[i].request = requests[i];
            trial_finish(&sums[i]);
        }
    }
    job_leave(&job);
}
