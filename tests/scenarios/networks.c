/* Jobs for tests that watch or disturb the network. */
#include <inttypes.h>
#include <poll.h>

#include "scenario.h"

static bool has_been_told_to_end(void)
{
    return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) > 0;
}

static uint32_t value_at(int rank, int step, size_t place)
{
    return (uint32_t)(place * 2654435761U) * (uint32_t)(rank + 1) + (uint32_t)step;
}

/* Fails the test on any wrong sum. After an error, every element is still an input or a result. */
static roundel_status reduce_and_check(const job *job, uint32_t *data, size_t count, int step)
{
    uint32_t size = (uint32_t)job->size;

    for (size_t i = 0; i < count; i++)
        data[i] = value_at(job->rank, step, i);

    roundel_status status = roundel_allreduce(job->group, "sum", data, data, (int64_t)count,
                                              ROUNDEL_UINT32, ROUNDEL_SUM);
    for (size_t i = 0; i < count; i++) {
        uint32_t sum = value_at(0, 0, i) * (size * (size + 1) / 2) + size * (uint32_t)step;

        EXPECT(data[i] == sum || (status != ROUNDEL_OK && data[i] == value_at(job->rank, step, i)));
    }
    return status;
}

/* It reduces that many elements, until the test sends some rank a line or a call fails. */
SCENARIO(checked_sums)
{
    job job = job_join();
    size_t count = (size_t)number_in(argument);
    uint32_t *data = allocate(count * sizeof *data);
    roundel_status status = ROUNDEL_OK;
    uint8_t ends = false;

    for (int step = 0; status == ROUNDEL_OK && !ends; step++) {
        if (step == 2)
            puts("running");
        status = reduce_and_check(&job, data, count, step);
        ends = has_been_told_to_end();
        if (status == ROUNDEL_OK)
            status =
                roundel_allreduce(job.group, "end", &ends, &ends, 1, ROUNDEL_UINT8, ROUNDEL_MAX);
    }
    puts(status == ROUNDEL_OK ? "all sums were right" : roundel_last_error());
    free(data);
    (void)roundel_shutdown(job.group);
    free(job.hosts);
}

/* The argument is the tensor's name, and its bytes spell another word. */
SCENARIO(recognisable_bytes)
{
    static const char word[] = "CONFIDENTIAL ";
    job job = job_join();
    char data[20000];

    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (char)(job.rank == 0 ? word[i % strlen(word)] : 0);
    EXPECT_OK(roundel_broadcast(job.group, argument, data, sizeof data, ROUNDEL_UINT8, 0));
    EXPECT(memcmp(data, word, strlen(word)) == 0);
    job_leave(&job);
}

/* Every rank waits for the test. An ordered operation then starts without a word to the others. */
SCENARIO(ordered_sum_on_demand)
{
    job job = job_join();
    trial sum = trial_sum(1, 100);

    sum.op.ordered = true;
    pause_for_test("joined");
    trial_run(&sum, &job);
    job_leave(&job);
}

/* Rank 0 waits for data from rank 2, which waits for an answer from above, until a rank is lost. */
SCENARIO(wait_for_data_from_rank_2)
{
    job job = job_join();
    roundel_op op = {.struct_size = sizeof op, .collective = ROUNDEL_BARRIER, .ordered = true};

    EXPECT_OK(roundel_add_process_set(job.group, (const int[]){0, 2}, 2, &op.process_set));
    if (job.rank != 1)
        EXPECT_OK(roundel_execute(job.group, &op));
    puts("running");
    PRINT_FAILURE(ROUNDEL_ERROR_PEER_LOST, job.rank == 0 ? roundel_execute(job.group, &op)
                                                         : roundel_barrier(job.group, "never"));
    (void)roundel_shutdown(job.group);
    free(job.hosts);
}

static uint64_t add_sums(const job *job, roundel_op op, uint64_t digest)
{
    size_t bytes = (size_t)op.count * sizeof(float);
    float *data = allocate(bytes);

    op.struct_size = sizeof op;
    op.collective = ROUNDEL_ALLREDUCE;
    op.dtype = ROUNDEL_FLOAT32;
    op.input = op.output = data;
    for (uint64_t step = 0; step < 2; step++) {
        reference_fill(data, (sample){ROUNDEL_FLOAT32, MIXED, .seed = step}, job->rank, 0,
                       op.count);
        EXPECT_OK(roundel_execute(job->group, &op));
        for (size_t i = 0; i < bytes; i++)
            digest = digest * 1000003 + ((const unsigned char *)data)[i];
    }
    free(data);
    return digest;
}

/* It prints a digest of sums of about that many elements, in each lane and on each wire. */
SCENARIO(digest_of_sums)
{
    job job = job_join();
    int64_t count = number_in(argument);
    const roundel_op ops[] = {
        {.count = count, .reduction = ROUNDEL_AVERAGE},
        {.count = count + 1, .ordered = 1},
        {.count = count + 2, .priority = 1, .wire_dtype = ROUNDEL_FLOAT16},
        {.count = 3 * count + 3, .name = "a", .wire_dtype = ROUNDEL_INT8, .error_feedback = 1},
        {.count = 5, .name = "b", .wire_dtype = ROUNDEL_INT8, .prescale = 0.3},
    };
    uint64_t digest = 0;

    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++)
        digest = add_sums(&job, ops[i], digest);
    roundel_drop_residuals(job.group, 1);
    printf("size %d digest %016" PRIx64 "\n", job.size, digest);
    job_leave(&job);
}
