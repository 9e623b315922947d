/* Usage: measure_turns WORKLOAD
 *
 * Runs one large operation on three ranks, and prints the processor time of rank 0's longest turn
 * and of all its turns, in microseconds. No heartbeat is sent within a turn. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "check.h"
#include "cluster.h"
#include "layout.h"

enum {
    RANKS = 3,
    WINDOW = 128 << 10,
    /* A prime, so that a rank's rows are distinct and out of order. */
    INDEX_STRIDE = 7919,
    MOST_RESULTS = 2 * RANKS
};

typedef struct workload {
    const char *name;
    roundel_collective collective;
    roundel_reduction reduction;
    int64_t shape[2];
    int64_t table_rows;
    /* If set, zero rows are skipped, and a rank has one other row in this many. */
    size_t rarity;
} workload;

static const workload workloads[] = {
    {"adasum", ROUNDEL_ALLREDUCE, ROUNDEL_ADASUM, .shape = {9 << 20, 1}},
    {"allreduce", ROUNDEL_ALLREDUCE, ROUNDEL_AVERAGE, .shape = {9 << 20, 1}},
    {"broadcast", ROUNDEL_BROADCAST, .shape = {9 << 20, 1}},
    {"allgather", ROUNDEL_ALLGATHER, .shape = {3 << 20, 1}},
    {"alltoall", ROUNDEL_ALLTOALL, .shape = {9 << 20, 1}},
    {"reduce_scatter", ROUNDEL_REDUCE_SCATTER, .shape = {9 << 20, 1}},
    {"sparse_gathered", ROUNDEL_SPARSE_ALLREDUCE, .shape = {1 << 18, 1}, .table_rows = INT64_MAX},
    {"sparse_marked", ROUNDEL_SPARSE_ALLREDUCE, .shape = {1 << 20, 1}, .table_rows = 1 << 20},
    {"sparse_wide", ROUNDEL_SPARSE_ALLREDUCE, .shape = {1, 9 << 20}, .table_rows = 100},
    {"zero_rows", ROUNDEL_ALLREDUCE, .shape = {1 << 20, 8}, .rarity = 200},
    {"zero_rows_wide", ROUNDEL_ALLREDUCE, .shape = {4, 2 << 20}, .rarity = 100},
};

typedef struct job {
    int pending;
    char *results[MOST_RESULTS];
    int result_count;
    int64_t began;
    int64_t longest;
    int64_t total;
} job;

static int64_t processor_microseconds(void)
{
    struct timespec now;

    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void before_turn(void *state, int rank)
{
    if (rank == 0)
        ((job *)state)->began = processor_microseconds();
}

static void after_turn(void *state, int rank)
{
    job *self = state;
    int64_t spent = rank == 0 ? processor_microseconds() - self->began : 0;

    self->longest = MAX(self->longest, spent);
    self->total += spent;
}

static void on_done(roundel_status status, const char *message, void *user)
{
    require(status == ROUNDEL_OK, "status", "%s", message);
    ((job *)user)->pending--;
}

static void *allocate(roundel_result result, const int64_t *shape, int dimensions, size_t bytes,
                      void *user)
{
    job *self = user;

    (void)result, (void)shape, (void)dimensions;
    return self->results[self->result_count++] = heap_take(bytes, 1);
}

static roundel_op op_for(job *self, const workload *work, int rank)
{
    size_t count = (size_t)(work->shape[0] * work->shape[1]);
    bool is_sparse = work->collective == ROUNDEL_SPARSE_ALLREDUCE;
    bool reshapes = collective_traits_of(work->collective)->reshapes;
    float *input = heap_take(count, sizeof *input);
    int64_t *indices = is_sparse ? heap_take((size_t)work->shape[0], sizeof *indices) : NULL;

    for (size_t i = 0; i < count; i++) {
        bool is_zero =
            work->rarity > 0 && i / (size_t)work->shape[1] % work->rarity != (size_t)rank;

        input[i] = is_zero ? 0 : (float)(i % 1000) + (float)rank;
    }
    for (int64_t i = 0; is_sparse && i < work->shape[0]; i++)
        indices[i] = (i * INDEX_STRIDE + rank) % work->table_rows;
    return (roundel_op){.struct_size = sizeof(roundel_op),
                        .collective = work->collective,
                        .name = work->name,
                        .input = input,
                        .output = reshapes ? NULL : heap_take(count, sizeof *input),
                        .allocate = reshapes ? allocate : NULL,
                        .dtype = ROUNDEL_FLOAT32,
                        .reduction = work->reduction,
                        .shape = work->shape,
                        .dimensions = 2,
                        .indices = indices,
                        .table_rows = work->table_rows,
                        .skips_zero_rows = work->rarity > 0,
                        .callback = on_done,
                        .user = self};
}

static void measure(const workload *work)
{
    job self = {.pending = RANKS};
    roundel_op ops[RANKS];
    cluster cluster;
    rng rng = {0};

    cluster_open(&cluster, lay_out(ONE_HOST, RANKS, &rng), rng,
                 (conditions){.capacity = SIZE_MAX, .window = WINDOW},
                 (tuning){.has_shared_memory = true});
    for (int rank = 0; rank < RANKS; rank++) {
        ops[rank] = op_for(&self, work, rank);
        node_submit(cluster.nodes[rank], &ops[rank], 1);
    }
    cluster_run(&cluster, (program){before_turn, after_turn, &self});
    require(self.pending == 0, "once", "%d requests never completed", self.pending);
    printf("longest=%" PRId64 " total=%" PRId64 "\n", self.longest, self.total);

    cluster_free(&cluster);
    for (int rank = 0; rank < RANKS; rank++) {
        heap_return((void *)ops[rank].input);
        heap_return((void *)ops[rank].indices);
        heap_return(ops[rank].output);
    }
    while (self.result_count > 0)
        heap_return(self.results[--self.result_count]);
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 2 && i < COUNT_OF(workloads); i++) {
        if (strcmp(argv[1], workloads[i].name) == 0) {
            check_context("%s", argv[1]);
            measure(&workloads[i]);
            return 0;
        }
    }
    (void)fputs("usage: measure_turns WORKLOAD\n", stderr);
    return 2;
}
