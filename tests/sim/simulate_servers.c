/* Usage: simulate_servers seeds FIRST COUNT | load HOSTS SERVERS [BYTES]
 *
 * Runs all-reduces twice, with reduction servers and without. `seeds` draws jobs in which servers
 * crash, and requires the same bits. `load` has a rank on each host and links that are all alike,
 * and prints the bytes on the busiest. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "check.h"
#include "cluster.h"
#include "layout.h"
#include "parse.h"

enum {
    MOST_TENSORS = 4,
    MOST_SERVERS = 1024,
    STEPS = 2,
    LOAD_BYTES = 4 << 20,
    /* That of TCP, in a large job. */
    LOAD_WINDOW = 8 << 20
};

typedef struct job {
    layout layout;
    int size;
    int servers;
    double rates[MOST_SERVERS];
    conditions conditions;
    bool has_shared_memory;
    /* Each rank's, with its own buffers added. */
    roundel_op ops[MOST_TENSORS];
    int tensors;
    int steps;
    bool in_place;
    /* It stands in for its tensors, or is -1. */
    int joiner;
    /* A server crashes at one in so many of its turns, or never. */
    int crash_rarity;
    rng rng;
} job;

typedef struct run {
    const job *job;
    cluster cluster;
    size_t rank_bytes;
    char *inputs;
    char *outputs;
    int64_t pending;
    int crashes;
    bool has_crashed[MOST_SERVERS];
} run;

static size_t bytes_of(const roundel_op *op)
{
    return (size_t)op->count * reference_bytes(op->dtype);
}

static void on_done(roundel_status status, const char *message, void *user)
{
    require(status == ROUNDEL_OK, "status", "%s", message);
    ((run *)user)->pending--;
}

static void submit(run *self, int rank, roundel_op op)
{
    op.struct_size = sizeof op;
    op.callback = on_done;
    op.user = self;
    self->pending++;
    node_submit(self->cluster.nodes[rank], &op, 1);
}

static void submit_step(run *self, int rank, int step)
{
    const job *job = self->job;
    size_t offset = (size_t)rank * self->rank_bytes;

    for (int i = 0; i < job->tensors && rank != job->joiner; i++) {
        roundel_op op = job->ops[i];
        char *input = (job->in_place ? self->outputs : self->inputs) + offset;

        reference_fill(input, (sample){op.dtype, MIXED, .seed = (uint64_t)step * MOST_TENSORS + i},
                       rank, 0, op.count);
        op.input = input;
        op.output = self->outputs + offset;
        submit(self, rank, op);
        offset += bytes_of(&op);
    }
    if (job->joiner >= 0)
        submit(self, rank, (roundel_op){.collective = ROUNDEL_JOIN});
}

static void crash_sometimes(void *state, int member)
{
    run *self = state;
    const job *job = self->job;

    if (member < job->size || job->crash_rarity == 0 || self->has_crashed[member - job->size] ||
        !one_in(&self->cluster.rng, job->crash_rarity))
        return;
    self->has_crashed[member - job->size] = true;
    self->crashes++;
    network_cut(&self->cluster.network, member);
    node_abandon(self->cluster.nodes[member]);
}

static void play(run *self, const job *job, int servers)
{
    rng rng = job->rng;
    topology topology = lay_out(job->layout, job->size, &rng);

    *self = (run){.job = job};
    for (int i = 0; i < job->tensors; i++)
        self->rank_bytes += bytes_of(&job->ops[i]);
    self->inputs = job->in_place ? NULL : heap_take((size_t)job->size, self->rank_bytes);
    self->outputs = heap_take((size_t)job->size, self->rank_bytes);
    add_servers(&topology, servers);
    cluster_open(&self->cluster, topology, rng, job->conditions,
                 (tuning){.fusion_threshold = 16 << 20,
                          .has_shared_memory = job->has_shared_memory,
                          .server_rates = job->rates});
    for (int step = 0; step < job->steps; step++) {
        for (int rank = 0; rank < job->size; rank++)
            submit_step(self, rank, step);
        cluster_run(&self->cluster, (program){.before_turn = crash_sometimes, .state = self});
        require(self->pending == 0, "once", "%" PRId64 " requests never completed", self->pending);
    }
}

static void end(run *self)
{
    cluster_free(&self->cluster);
    heap_return(self->inputs);
    heap_return(self->outputs);
}

static int64_t busiest_link(const run *self, int first, int limit)
{
    int64_t most = 0;

    for (int member = first; member < limit; member++) {
        const traffic *own = network_traffic(&self->cluster.network, member);

        most = MAX(most, own->data_bytes + own->control_bytes);
    }
    return most;
}

static void compare(const run *plain, const run *served)
{
    size_t bytes = plain->rank_bytes;

    for (int rank = 0; rank < plain->job->size; rank++)
        require(memcmp(plain->outputs + (size_t)rank * bytes,
                       served->outputs + (size_t)rank * bytes, bytes) == 0,
                "result", "rank %d has other bits with servers than without", rank);
}

static void draw_ops(job *self, rng *rng)
{
    static const char *const names[MOST_TENSORS] = {"a", "b", "c", "d"};
    static const roundel_dtype dtypes[] = {ROUNDEL_FLOAT32, ROUNDEL_FLOAT32, ROUNDEL_FLOAT32,
                                           ROUNDEL_BFLOAT16, ROUNDEL_INT64};
    static const roundel_dtype wires[] = {0, ROUNDEL_FLOAT16, ROUNDEL_INT8, ROUNDEL_INT8};
    roundel_op op = {.collective = ROUNDEL_ALLREDUCE,
                     .dtype = dtypes[rng_below(rng, COUNT_OF(dtypes))],
                     .reduction = one_in(rng, 2) ? ROUNDEL_SUM : ROUNDEL_AVERAGE,
                     .ordered = self->joiner < 0 && one_in(rng, 4)};

    op.wire_dtype = op.dtype == ROUNDEL_FLOAT32 ? wires[rng_below(rng, COUNT_OF(wires))] : 0;
    op.error_feedback = op.wire_dtype == ROUNDEL_INT8;
    self->tensors = 1 + rng_below(rng, MOST_TENSORS);
    for (int i = 0; i < self->tensors; i++) {
        int64_t large =
            (600 << 10) / (int64_t)reference_bytes(op.wire_dtype ? op.wire_dtype : op.dtype);

        op.name = names[i];
        op.count = i == 0 ? large + rng_below(rng, 1000) : rng_magnitude(rng, 14);
        op.priority = !op.ordered && one_in(rng, 5);
        self->ops[i] = op;
    }
}

static void draw_job(job *self, uint64_t seed)
{
    static const layout layouts[] = {A_HOST_EACH, TWO_A_HOST, DEALT_TO_THREE, LAST_HOST_LARGE};
    rng rng = {seed};

    *self = (job){.layout = layouts[rng_below(&rng, COUNT_OF(layouts))], .steps = STEPS};
    self->size = 5 + rng_below(&rng, 6);
    self->servers = 1 + rng_below(&rng, 6);
    for (int i = 0; i < self->servers; i++)
        self->rates[i] = rng_below(&rng, 9) / 2.0;
    self->conditions.delay_bits = rng_below(&rng, 6);
    self->conditions.capacity = (size_t)4096 << rng_below(&rng, 8);
    self->conditions.window = (size_t)(64 << 10) << rng_below(&rng, 4);
    self->has_shared_memory = one_in(&rng, 2);
    self->in_place = !one_in(&rng, 4);
    self->joiner = one_in(&rng, 5) ? rng_below(&rng, self->size) : -1;
    self->crash_rarity = one_in(&rng, 4) ? 0 : 20 << rng_below(&rng, 4);
    draw_ops(self, &rng);
    self->rng = rng;
}

static void play_seeds(int64_t first, int64_t count)
{
    static job job;
    static run plain;
    static run served;
    int crashes = 0;
    int used = 0;

    for (int64_t seed = first; seed < first + count; seed++) {
        check_context("seed %" PRId64, seed);
        draw_job(&job, (uint64_t)seed);
        play(&plain, &job, 0);
        play(&served, &job, job.servers);
        compare(&plain, &served);
        crashes += served.crashes;
        used += busiest_link(&served, job.size, job.size + job.servers) > 0;
        end(&plain);
        end(&served);
    }
    printf("seeds=%" PRId64 " served=%d crashes=%d\n", count, used, crashes);
}

static void measure_load(int hosts, int servers, int64_t bytes)
{
    static job job = {
        .layout = A_HOST_EACH, .tensors = 1, .steps = 1, .in_place = true, .joiner = -1};
    static run plain;
    static run served;
    int64_t memory = 0;

    job.size = hosts;
    job.conditions = (conditions){.capacity = SIZE_MAX, .window = LOAD_WINDOW};
    job.ops[0] = (roundel_op){.collective = ROUNDEL_ALLREDUCE,
                              .name = "load",
                              .dtype = ROUNDEL_FLOAT32,
                              .count = bytes / (int64_t)sizeof(float)};
    for (int i = 0; i < servers; i++)
        job.rates[i] = 1;
    check_context("%d hosts, %d servers", hosts, servers);
    play(&plain, &job, 0);
    play(&served, &job, servers);
    compare(&plain, &served);
    for (int i = 0; i < servers; i++)
        memory = MAX(memory, node_memory(served.cluster.nodes[hosts + i])->peak);
    printf("plain_bytes=%" PRId64 " served_bytes=%" PRId64 " server_memory=%" PRId64 "\n",
           busiest_link(&plain, 0, hosts), busiest_link(&served, 0, hosts + servers), memory);
    end(&plain);
    end(&served);
}

int main(int argc, char **argv)
{
    int64_t first;
    int64_t second;
    int64_t bytes = LOAD_BYTES;

    if (argc == 4 && strcmp(argv[1], "seeds") == 0 &&
        parse_integer(argv[2], 0, INT32_MAX, &first) &&
        parse_integer(argv[3], 1, INT32_MAX, &second)) {
        play_seeds(first, second);
        return 0;
    }
    if ((argc == 4 || (argc == 5 && parse_integer(argv[4], 4, INT32_MAX, &bytes))) &&
        strcmp(argv[1], "load") == 0 && parse_integer(argv[2], 1, ROUNDEL_MAX_RANKS, &first) &&
        parse_integer(argv[3], 1, MOST_SERVERS, &second)) {
        measure_load((int)first, (int)second, bytes);
        return 0;
    }
    (void)fputs("usage: simulate_servers seeds FIRST COUNT | load HOSTS SERVERS [BYTES]\n", stderr);
    return 2;
}
