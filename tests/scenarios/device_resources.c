/* What device tensors cost in launches, memory, communicators and contexts, as the double counts.
 */
#include <pthread.h>

#include "device.h"
#include "double.h"
#include "words.h"

enum {
    SMALL = 300
};

static member_set all_but_a_joiner(const job *job, const char *argument)
{
    member_set all = member_set_of_all(job);

    warm_up(job);
    if (!mentions(argument, "none"))
        all.joined[number_in(argument)] = true;
    return all;
}

static void run_among(trial each, const member_set *all, const job *job)
{
    each.member_set = all;
    if (trial_involves(&each, job))
        trial_run(&each, job);
}

static void join_and_leave(member_set *all, job *job)
{
    EXPECT_OK(roundel_execute(
        job->group, &(roundel_op){.struct_size = sizeof(roundel_op), .collective = ROUNDEL_JOIN}));
    member_set_free(all);
    job_leave(job);
}

/* Each needs packing, and more than the 1.2 MB that the test's module has. Prints the launches. */
SCENARIO(large_tensors)
{
    static const roundel_collective collectives[] = {ROUNDEL_ALLREDUCE, ROUNDEL_REDUCE,
                                                     ROUNDEL_REDUCE_SCATTER};
    job job = job_join();
    member_set all = all_but_a_joiner(&job, argument);

    for (uint64_t i = 0; i < 9; i++) {
        trial each = trial_of(collectives[i % 3], 1 + i, 100003 + (int64_t)i, 7);

        each.op.dtype = i / 3 == 0 ? ROUNDEL_BFLOAT16 : ROUNDEL_FLOAT32;
        each.op.wire_dtype = i / 3 == 1 ? ROUNDEL_FLOAT16 : 0;
        each.op.prescale = i / 3 == 2 ? 0.5 : 1;
        each.in_place = i % 2 == 0;
        run_among(each, &all, &job);
    }
    EXPECT_OK(roundel_execute(
        job.group, &(roundel_op){.struct_size = sizeof(roundel_op), .collective = ROUNDEL_JOIN}));
    printf("%ld\n", double_count(DOUBLE_NCCL_LAUNCHES));
    member_set_free(&all);
    job_leave(&job);
}

/* Each is a little over two windows, and the first ends in the middle of one. */
SCENARIO(staged_windows)
{
    static const roundel_collective collectives[] = {ROUNDEL_ALLREDUCE, ROUNDEL_REDUCE,
                                                     ROUNDEL_BROADCAST};
    job job = job_join();
    member_set all = all_but_a_joiner(&job, argument);

    for (uint64_t i = 0; i < 3; i++) {
        trial pair[] = {trial_of(collectives[i], 2 * i + 1, 600011, 1),
                        trial_of(collectives[i], 2 * i + 2, 600011, 1)};
        roundel_request *requests[2];
        roundel_op ops[2];

        for (int j = 0; j < 2; j++) {
            pair[j].member_set = &all;
            pair[j].op.dtype = ROUNDEL_FLOAT64;
            pair[j].op.root = 2;
            pair[j].in_place = j == 0;
        }
        if (!trial_involves(&pair[0], &job))
            continue;
        for (int j = 0; j < 2; j++)
            ops[j] = *trial_prepare(&pair[j], &job);
        EXPECT_OK(roundel_submit_grouped(job.group, ops, 2, requests));
        for (int j = 0; j < 2; j++) {
            pair[j].request = requests[j];
            trial_finish(&pair[j]);
        }
    }
    join_and_leave(&all, &job);
}

/* Returns by how much that counter grows while the trial's operation runs. */
static long growth_during(double_counter counter, trial *each, const job *job)
{
    long before = double_count(counter);

    EXPECT_OK(roundel_execute(job->group, &each->op));

    long growth = double_count(counter) - before;
    trial_check(each);
    return growth;
}

static trial needing_scratch(uint64_t seed, int64_t count)
{
    trial made = trial_of(seed % 2 ? ROUNDEL_ALLREDUCE : ROUNDEL_REDUCE_SCATTER, seed, count, 1);

    made.op.dtype = ROUNDEL_BFLOAT16;
    return made;
}

/* Prints the allocations and the waits of the host in growing operations, after a first one. */
SCENARIO(steady_state)
{
    job job = job_join();
    trial each = needing_scratch(1, SMALL);
    long growth[2] = {0};

    trial_run(&each, &job);
    for (uint64_t i = 0; i < 8; i++) {
        each = needing_scratch(2 + i, SMALL << i);
        trial_prepare(&each, &job);
        growth[i / 2 % 2] +=
            growth_during(i / 2 % 2 ? DOUBLE_HOST_WAITS : DOUBLE_ALLOCATIONS, &each, &job);
    }
    printf("%ld %ld\n", growth[0], growth[1]);
    job_leave(&job);
}

SCENARIO(with_workspace)
{
    job job = job_join();
    trial each = needing_scratch(1, SMALL);

    trial_prepare(&each, &job);
    EXPECT_CUDA(cudaMalloc(&each.op.workspace, ROUNDEL_WORKSPACE_BYTES));

    void *workspace = each.op.workspace;
    printf("%ld\n", growth_during(DOUBLE_ALLOCATIONS, &each, &job));
    EXPECT_CUDA(cudaFree(workspace));
    job_leave(&job);
}

SCENARIO(switchable_average)
{
    job job = job_join();

    for (uint64_t i = 0; i < 2; i++) {
        trial each = trial_sum(1 + i, i == 0 ? SMALL : 200000);

        each.op.reduction = ROUNDEL_AVERAGE;
        trial_run(&each, &job);
    }
    printf("%ld\n", double_count(DOUBLE_UNSWITCHABLE_CALLS));
    job_leave(&job);
}

static void expect_reduction(const job *job, roundel_dtype dtype, roundel_reduction reduction,
                             uint16_t own, uint16_t expected)
{
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_ALLREDUCE,
                     .count = 1,
                     .dtype = dtype,
                     .reduction = reduction,
                     .memory = ROUNDEL_MEMORY_CUDA,
                     .device = device_choose(job)};

    EXPECT_CUDA(cudaMalloc(&op.output, sizeof own));
    op.input = op.output;
    EXPECT_CUDA(cudaMemcpy(op.output, &own, sizeof own, cudaMemcpyDefault));
    EXPECT_OK(roundel_execute(job->group, &op));
    EXPECT_CUDA(cudaMemcpy(&own, op.output, sizeof own, cudaMemcpyDefault));
    EXPECT_CUDA(cudaFree(op.output));
    EXPECT(own == expected);
}

/* For four ranks. The values are given as their bits. */
SCENARIO(extreme_halves)
{
    const uint16_t half_40000 = 0x78e2;
    const uint16_t half_smallest = 1;
    const uint16_t bfloat_1 = 0x3f80;
    const uint16_t bfloat_256 = 0x4380;
    const uint16_t bfloat_260 = 0x4382;
    job job = job_join();

    expect_reduction(&job, ROUNDEL_FLOAT16, ROUNDEL_AVERAGE, half_40000, half_40000);
    expect_reduction(&job, ROUNDEL_FLOAT16, ROUNDEL_AVERAGE, half_smallest, half_smallest);
    /* In bfloat16, 256 + 1 is 256. The true 259 rounds to 260. */
    expect_reduction(&job, ROUNDEL_BFLOAT16, ROUNDEL_SUM, job.rank == 3 ? bfloat_256 : bfloat_1,
                     bfloat_260);
    job_leave(&job);
}

/* The 161 gradients of ResNet-50 at 1/64 of their sizes, from the last layer to the first. */
static int list_gradients(int64_t *counts)
{
    static const int blocks[] = {3, 4, 6, 3};
    int count = 0;

    counts[count++] = 1000;
    counts[count++] = 2048000;
    for (int stage = 3; stage >= 0; stage--) {
        int64_t width = 64 << stage;

        for (int block = blocks[stage] - 1; block >= 0; block--) {
            int64_t in = block > 0 ? 4 * width : stage > 0 ? 2 * width : width;
            int64_t layers[][2] = {
                {4 * width, in}, {4 * width, width}, {width, 9 * width}, {width, in}};

            for (int layer = block > 0; layer < 4; layer++) {
                counts[count++] = layers[layer][0];
                counts[count++] = layers[layer][0];
                counts[count++] = layers[layer][0] * layers[layer][1];
            }
        }
    }
    counts[count++] = 64;
    counts[count++] = 64;
    counts[count++] = 9408;
    for (int i = 0; i < count; i++)
        counts[i] = (counts[i] + 63) / 64;
    return count;
}

/* The host hands in a gradient every so often, far ahead of the device. Prints the launches. */
SCENARIO(backward_pass)
{
    static trial gradients[161];
    int64_t counts[161];
    int count = list_gradients(counts);
    job job = job_join();
    gate gate;

    warm_up(&job);
    gate_close(&gate, &job);
    for (int i = 0; i < count; i++) {
        gradients[i] = trial_sum(1 + (uint64_t)i, counts[i]);
        gradients[i].withheld = true;
        trial_prepare(&gradients[i], &job);
        device_set_ordering(&gradients[i], gate.stream, false, true);
    }
    EXPECT_OK(roundel_barrier(job.group, NULL));

    long before = double_count(DOUBLE_NCCL_LAUNCHES);
    for (int i = 0; i < count; i++) {
        trial_deliver(&gradients[i]);
        EXPECT_OK(roundel_submit(job.group, &gradients[i].op, &gradients[i].request));
        usleep(1500);
    }
    for (int i = count; i-- > 0;)
        EXPECT_OK(roundel_wait(gradients[i].request));
    printf("%ld\n", double_count(DOUBLE_NCCL_LAUNCHES) - before);
    gate_open(&gate);
    for (int i = 0; i < count; i++)
        trial_check(&gradients[i]);
    gate_destroy(&gate);
    job_leave(&job);
}

/* Every rank sends to every other, after a "sum" or not. Prints its communicators. */
SCENARIO(sends_both_ways)
{
    job job = job_join();

    if (mentions(argument, "sum"))
        warm_up(&job);
    for (int pair = 0; pair < job.size * job.size; pair++) {
        trial each = trial_of(ROUNDEL_SEND, 1 + (uint64_t)pair, pair % 2 ? SMALL : 200000, 1);

        each.sender = pair / job.size;
        each.op.peer = pair % job.size;
        if (each.sender != each.op.peer && trial_involves(&each, &job))
            trial_run(&each, &job);
    }
    EXPECT_OK(roundel_barrier(job.group, NULL));
    printf("%ld\n", double_count(DOUBLE_COMMUNICATORS));
    job_leave(&job);
}

static void *execute(void *argument)
{
    trial *each = argument;

    EXPECT_OK(roundel_execute(each->job->group, &each->op));
    return NULL;
}

static void *shut_down(void *group)
{
    EXPECT_OK(roundel_shutdown(group));
    return NULL;
}

static void on_a_new_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;

    EXPECT(pthread_create(&thread, NULL, run, argument) == 0 && pthread_join(thread, NULL) == 0);
}

/* Threads that have never chosen a device submit and shut down. Prints where there are contexts. */
SCENARIO(fresh_threads)
{
    job job = job_join();
    trial gather = trial_of(ROUNDEL_ALLGATHER, 1, 20, 3);

    gather.allocated = true;
    trial_prepare(&gather, &job)->stream_ordered = 1;
    on_a_new_thread(execute, &gather);
    trial_check(&gather);
    on_a_new_thread(shut_down, job.group);
    job.group = NULL;
    for (int device = 0; device < job.size; device++) {
        if (double_has_context(device))
            printf("%d", device);
    }
    job_leave(&job);
}
