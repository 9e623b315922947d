/* All-reduces of memory from roundel_arena_allocate(). */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "scenario.h"

enum {
    TENSORS = 6,
    GUARD = 0x5a
};

static char *from_arena(const job *job, size_t bytes)
{
    void *memory = NULL;

    EXPECT_OK(roundel_arena_allocate(job->group, bytes, &memory));
    return memory;
}

static roundel_op in_place(void *data, int64_t count, roundel_dtype dtype)
{
    return (roundel_op){.struct_size = sizeof(roundel_op),
                        .collective = ROUNDEL_ALLREDUCE,
                        .input = data,
                        .output = data,
                        .count = count,
                        .dtype = dtype};
}

static void expect_reduced(const job *job, const roundel_op *op, sample values)
{
    size_t bytes = (size_t)op->count * reference_bytes(op->dtype);
    char *wanted = malloc(bytes + 1);

    EXPECT(wanted != NULL);
    reference_reduce(wanted, values,
                     &(reduction_spec){.count = job->size, .reduction = op->reduction}, 0,
                     op->count);
    EXPECT(memcmp(wanted, op->output, bytes) == 0);
    EXPECT(((const char *)op->output)[bytes] == GUARD);
    free(wanted);
}

/* Each rank has its tensors at other places. Returns the bytes that this rank has sent. */
static uint64_t reduce_some(const job *job, roundel_dtype dtype, roundel_reduction reduction,
                            bool is_one_outside)
{
    static const int64_t counts[TENSORS] = {70001, 0, 1, 13, 200003, 5};
    uint64_t before = counters_of(job).sent_bytes;
    roundel_request *requests[TENSORS];
    roundel_op ops[TENSORS];
    char *blocks[TENSORS];

    for (int i = 0; i < TENSORS; i++) {
        size_t skew = (size_t)(job->rank + i) * 24;
        size_t bytes = skew + (size_t)counts[i] * reference_bytes(dtype) + 1;

        blocks[i] = is_one_outside && i == 3 ? malloc(bytes) : from_arena(job, bytes);
        EXPECT(blocks[i] != NULL);
        memset(blocks[i], GUARD, bytes);
        ops[i] = in_place(blocks[i] + skew, counts[i], dtype);
        ops[i].reduction = reduction;
        reference_fill(ops[i].output, (sample){dtype, MIXED, .seed = (uint64_t)i}, job->rank, 0,
                       counts[i]);
    }
    EXPECT_OK(roundel_submit_grouped(job->group, ops, TENSORS, requests));
    for (int i = 0; i < TENSORS; i++) {
        EXPECT_OK(roundel_wait(requests[i]));
        expect_reduced(job, &ops[i], (sample){dtype, MIXED, .seed = (uint64_t)i});
        (is_one_outside && i == 3 ? free : roundel_arena_free)(blocks[i]);
    }
    return counters_of(job).sent_bytes - before;
}

/* Prints whether the data stayed off the links, with all in the arena and with one rank's not. */
SCENARIO(arena_sums)
{
    job job = job_join();
    /* The later blocks go round it, and into the gaps that the earlier ones leave. */
    char *kept = from_arena(&job, (size_t)(1 + job.rank) << 20);

    printf("%d ", reduce_some(&job, ROUNDEL_FLOAT32, ROUNDEL_SUM, false) < 10000);
    printf("%d\n", reduce_some(&job, ROUNDEL_FLOAT32, ROUNDEL_SUM, job.rank == 1) < 10000);
    reduce_some(&job, ROUNDEL_FLOAT16, ROUNDEL_AVERAGE, false);
    reduce_some(&job, ROUNDEL_INT64, ROUNDEL_MAX, false);

    char *locked = from_arena(&job, 100);
    locked[3] = GUARD;
    EXPECT(mlock(locked, 100) == 0);
    roundel_arena_free(locked);

    char *again = from_arena(&job, 100);
    EXPECT(again[0] == 0 && memcmp(again, again + 1, 99) == 0);
    roundel_arena_free(again);

    kept[5] = GUARD;
    job_leave(&job);
    EXPECT(kept[5] == GUARD);
    roundel_arena_free(kept);
}

SCENARIO(arena_refusals)
{
    job job = job_join();
    char *kept = from_arena(&job, 0);
    void *memory = kept;

    PRINT_FAILURE(ROUNDEL_ERROR_INVALID, roundel_arena_allocate(job.group, SIZE_MAX, &memory));
    EXPECT(memory == NULL);
    roundel_arena_free(NULL);

    kept[0] = GUARD;
    (void)fflush(stdout);
    if (fork() == 0) {
        roundel_arena_free(kept);
        _exit(0);
    }
    EXPECT(wait(NULL) > 0 && kept[0] == GUARD);
    roundel_arena_free(kept);
    job_leave(&job);
}

enum {
    FROZEN_COUNT = 3 << 20,
    /* A multiple of any page size, in the middle of the last of three shares. */
    TRAP_START = 10 << 20,
    TRAP_BYTES = 64 << 10
};

static char *trap;

static void freeze(int number)
{
    (void)number;
    (void)raise(SIGSTOP);
    /* NOLINTNEXTLINE(bugprone-signal-handler): on Linux it is a bare system call. */
    (void)mprotect(trap, TRAP_BYTES, PROT_READ | PROT_WRITE);
}

/* Rank 2 freezes half way through its share. The others give up and use their memory for something
 * else, and the test then wakes it. */
SCENARIO(arena_outlasts_frozen_rank)
{
    job job = job_join();
    int32_t *values = (int32_t *)(void *)from_arena(&job, FROZEN_COUNT * sizeof *values);
    roundel_op op = in_place(values, FROZEN_COUNT, ROUNDEL_INT32);
    bool freezes = job.rank == 2;

    for (int i = 0; i < FROZEN_COUNT; i++)
        values[i] = i + job.rank;
    trap = (char *)values + TRAP_START;
    EXPECT(!freezes ||
           (signal(SIGSEGV, freeze) != SIG_ERR && mprotect(trap, TRAP_BYTES, PROT_NONE) == 0));

    roundel_status status = roundel_execute(job.group, &op);
    if (!freezes) {
        EXPECT(status != ROUNDEL_OK);
        for (int i = 0; i < FROZEN_COUNT; i++)
            values[i] = -i;
        pause_for_test("failed");
    }
    for (int i = 0; i < FROZEN_COUNT; i++)
        EXPECT(freezes ? status != ROUNDEL_OK || values[i] == 3 * i + 3 : values[i] == -i);
    roundel_arena_free(values);
    (void)roundel_shutdown(job.group);
}
