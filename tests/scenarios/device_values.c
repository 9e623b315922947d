/* Device tensors whose size, values or peers take a path of their own, on the double or a GPU. */
#include "device.h"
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

/* Each needs packing, and more than the 1.2 MB that the test's module has. */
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
    join_and_leave(&all, &job);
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

SCENARIO(averages)
{
    job job = job_join();

    for (uint64_t i = 0; i < 2; i++) {
        trial each = trial_sum(1 + i, i == 0 ? SMALL : 200000);

        each.op.reduction = ROUNDEL_AVERAGE;
        trial_run(&each, &job);
    }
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

/* Every rank sends to every other, after a "sum" or not. */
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
    job_leave(&job);
}

static void compare_with_host(const job *job, roundel_op op, uint64_t seed)
{
    size_t bytes = (size_t)op.count * sizeof(float);
    float *host = allocate(bytes);
    float *found = allocate(bytes);
    void *device;

    reference_fill(host, (sample){ROUNDEL_FLOAT32, MIXED, .seed = seed}, job->rank, 0, op.count);
    EXPECT_CUDA(cudaMalloc(&device, bytes));
    EXPECT_CUDA(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice));
    op.name = "host";
    op.input = op.output = host;
    EXPECT_OK(roundel_execute(job->group, &op));

    op.name = "device";
    op.input = op.output = device;
    op.memory = ROUNDEL_MEMORY_CUDA;
    EXPECT_CUDA(cudaGetDevice(&op.device));
    EXPECT_OK(roundel_execute(job->group, &op));
    EXPECT_CUDA(cudaMemcpy(found, device, bytes, cudaMemcpyDeviceToHost));
    EXPECT(memcmp(found, host, bytes) == 0);
    EXPECT_CUDA(cudaFree(device));
    free(found);
    free(host);
}

/* For sums that go through host memory though there is NCCL: with "int8", or else with servers. The
 * tensor takes two windows. */
SCENARIO(as_on_the_host)
{
    job job = job_join();
    bool is_int8 = mentions(argument, "int8");
    roundel_op op = {.struct_size = sizeof op,
                     .collective = ROUNDEL_ALLREDUCE,
                     .count = 1500001,
                     .dtype = ROUNDEL_FLOAT32,
                     .wire_dtype = is_int8 ? ROUNDEL_INT8 : 0,
                     .error_feedback = is_int8};

    device_choose(&job);
    compare_with_host(&job, op, 0);
    compare_with_host(&job, op, 1);
    job_leave(&job);
}
