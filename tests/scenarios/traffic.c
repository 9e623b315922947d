/* How many bytes a sparse or a compressed reduction sends. Every result is checked as well. */
#include <inttypes.h>
#include <math.h>

#include "scenario.h"
#include "words.h"

enum {
    TABLE_ROWS = 1000000,
    TABLE_WIDTH = 64,
    LOOKUPS = 20000
};

static uint64_t bytes_sent_by(const job *job, const roundel_op *op)
{
    uint64_t before = counters_of(job).sent_bytes;

    EXPECT_OK(roundel_execute(job->group, op));
    return counters_of(job).sent_bytes - before;
}

static uint64_t bytes_sent_in(trial *self, const job *job)
{
    uint64_t sent = bytes_sent_by(job, trial_prepare(self, job));

    trial_check(self);
    return sent;
}

static void read_numbers(const char *argument, int64_t *numbers, int count)
{
    char *rest = (char *)argument;

    for (int i = 0; i < count; i++)
        numbers[i] = strtoll(rest + (i > 0), &rest, 10);
}

/* The argument is "TABLE_ROWS,HOT_ROWS,LOOKUPS,WIDTH". Prints the bytes sent, and the rows got. */
SCENARIO(sparse_traffic)
{
    job job = job_join();
    int64_t numbers[4];

    read_numbers(argument, numbers, 4);

    trial lookups = trial_of(ROUNDEL_SPARSE_ALLREDUCE, 1, numbers[2], numbers[3]);
    lookups.op.table_rows = numbers[0];
    lookups.hot_rows = numbers[1];

    uint64_t sent = bytes_sent_in(&lookups, &job);
    printf("%" PRIu64 " %" PRId64 "\n", sent, lookups.grants[ROUNDEL_RESULT_VALUES].rows);
    job_leave(&job);
}

/* The argument is "ROWS,WIDTH,RARITY". Prints the bytes sent without skips_zero_rows, and with. */
SCENARIO(zero_rows_traffic)
{
    job job = job_join();
    int64_t numbers[3];

    read_numbers(argument, numbers, 3);
    for (int skips = 0; skips < 2; skips++) {
        trial table = trial_of(ROUNDEL_ALLREDUCE, 1, numbers[0], numbers[1]);

        table.rarity = (int)numbers[2];
        table.op.skips_zero_rows = skips;
        printf("%" PRIu64 "\n", bytes_sent_in(&table, &job));
    }
    job_leave(&job);
}

/* Row k, counted from 1, has a chance in proportion to k^-1.1. This is Devroye's rejection method,
 * which needs no table that would count towards the peak of memory. */
static int64_t draw_zipf(uint64_t bits)
{
    const double excess = 0.1;
    const double bound = pow(2, excess);

    for (;;) {
        double u = ((double)(random_next(&bits) >> 11) + 1) * 0x1p-53;
        double v = (double)(random_next(&bits) >> 11) * 0x1p-53;
        double k = floor(pow(u, -1 / excess));
        double ratio = pow(1 + 1 / k, excess);

        if (k <= TABLE_ROWS && v * k * (ratio - 1) / (bound - 1) <= ratio / bound)
            return (int64_t)k - 1;
    }
}

/* getrusage() would count the process that started this one. */
static int64_t peak_resident_bytes(void)
{
    static const char field[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];

    EXPECT(status != NULL);
    do
        EXPECT(fgets(line, sizeof line, status) != NULL);
    while (strncmp(line, field, strlen(field)) != 0);
    EXPECT(fclose(status) == 0);
    return strtoll(line + strlen(field), NULL, 10) * 1024;
}

/* Prints the bytes that it sent, those that gathering the raw rows and indices sends, the rows that
 * it got, and the whole process's peak of resident memory. */
SCENARIO(embedding_table)
{
    job job = job_join();
    trial sparse = trial_of(ROUNDEL_SPARSE_ALLREDUCE, 1, LOOKUPS, TABLE_WIDTH);
    trial raw_rows = trial_of(ROUNDEL_ALLGATHER, 2, LOOKUPS, TABLE_WIDTH);
    trial raw_indices = trial_of(ROUNDEL_ALLGATHER, 3, LOOKUPS, 1);

    sparse.op.table_rows = TABLE_ROWS;
    sparse.draw_index = draw_zipf;
    raw_indices.op.dtype = ROUNDEL_INT64;

    uint64_t sent = bytes_sent_by(&job, trial_prepare(&sparse, &job));
    int64_t peak = peak_resident_bytes();

    trial_check(&sparse);
    uint64_t raw = bytes_sent_in(&raw_rows, &job) + bytes_sent_in(&raw_indices, &job);
    printf("%" PRIu64 " %" PRIu64 " %" PRId64 " %" PRId64 "\n", sent, raw,
           sparse.grants[ROUNDEL_RESULT_VALUES].rows, peak);
    job_leave(&job);
}

/* Prints the bytes sent without compression, as float16 and as bfloat16. */
SCENARIO(compressed_traffic)
{
    const roundel_dtype wires[] = {0, ROUNDEL_FLOAT16, ROUNDEL_BFLOAT16};
    job job = job_join();

    for (uint64_t i = 0; i < 3; i++) {
        trial each = trial_of(collective_in(argument), i, 3000, 100);

        each.op.wire_dtype = wires[i];
        printf("%" PRIu64 "\n", bytes_sent_in(&each, &job));
    }
    job_leave(&job);
}
