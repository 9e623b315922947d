/* The other collectives past what an int can count. Most of a tensor stays untouched zeros, with
 * marks that show whether each part came from the right rank and went to the right place. */
#include "scenario.h"

enum {
    /* A prime, so that marks fall at a different place in each call's part. */
    MARK_SPACING = 1000003
};

static const int64_t huge_count = ((int64_t)1 << 31) + 2 * (int64_t)MARK_SPACING;

static uint8_t mark(int rank, int64_t position)
{
    return (uint8_t)(1 + ((int64_t)rank * 37 + position / MARK_SPACING) % 101);
}

static uint8_t *marked(int rank, int64_t count)
{
    uint8_t *data = allocate((size_t)count);

    for (int64_t at = 0; at < count; at += MARK_SPACING)
        data[at] = mark(rank, at);
    return data;
}

/* `data` must be the sum of some ranks' tensors, from position `start` on. */
static void expect_marks(uint8_t *data, int64_t count, int64_t start, int first, int last)
{
    for (int64_t at = (MARK_SPACING - start % MARK_SPACING) % MARK_SPACING; at < count;
         at += MARK_SPACING) {
        for (int rank = first; rank <= last; rank++)
            data[at] -= mark(rank, start + at);
    }
    EXPECT(data[0] == 0 && memcmp(data, data + 1, (size_t)count - 1) == 0);
}

static uint8_t *run_marked(const job *job, roundel_op op, int64_t output_count)
{
    uint8_t *input = marked(job->rank, op.count);

    op.struct_size = sizeof op;
    op.dtype = ROUNDEL_UINT8;
    op.input = input;
    op.output = allocate((size_t)output_count);
    EXPECT_OK(roundel_execute(job->group, &op));
    free(input);
    return op.output;
}

SCENARIO(huge_broadcast)
{
    job job = job_join();
    roundel_op op = {.collective = ROUNDEL_BROADCAST, .count = huge_count, .root = 1};
    uint8_t *output = run_marked(&job, op, huge_count);

    expect_marks(output, huge_count, 0, 1, 1);
    free(output);
    job_leave(&job);
}

SCENARIO(huge_allgather)
{
    job job = job_join();
    int64_t share = huge_count / job.size;
    roundel_op op = {.collective = ROUNDEL_ALLGATHER, .count = share};
    uint8_t *output = run_marked(&job, op, share * job.size);

    for (int rank = 0; rank < job.size; rank++)
        expect_marks(output + share * rank, share, 0, rank, rank);
    free(output);
    job_leave(&job);
}

SCENARIO(huge_alltoall)
{
    job job = job_join();
    int64_t share = huge_count / job.size;
    roundel_op op = {.collective = ROUNDEL_ALLTOALL, .count = share * job.size};
    uint8_t *output = run_marked(&job, op, op.count);

    for (int rank = 0; rank < job.size; rank++)
        expect_marks(output + share * rank, share, share * job.rank, rank, rank);
    free(output);
    job_leave(&job);
}

SCENARIO(huge_reduce_scatter)
{
    job job = job_join();
    int64_t share = huge_count / job.size;
    roundel_op op = {.collective = ROUNDEL_REDUCE_SCATTER, .count = share * job.size};
    uint8_t *output = run_marked(&job, op, share);

    expect_marks(output, share, share * job.rank, 0, job.size - 1);
    free(output);
    job_leave(&job);
}
