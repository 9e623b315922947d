/* Usage: measure_costs scale RANKS | pending TENSORS | tensor BYTES | names NAMES | steps STEPS
 *                     | crossing COUNT | repeat RANKS
 *
 * Runs a fixed workload at 8 ranks a host, on a network without delays or limits, and prints what
 * it cost as NAME=VALUE. Each value is that of the rank at which it is highest. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "check.h"
#include "cluster.h"
#include "layout.h"
#include "parse.h"

enum {
    /* What shared memory has at 8 ranks a host, and the default threshold. */
    WINDOW = 2 << 20,
    FUSION_THRESHOLD = 16 << 20,
    /* So that modest tensors take many chunks. */
    SMALL_WINDOW = 32 << 10,
    /* Two hosts, so that one rank is a relay and another its child. */
    FEW_RANKS = 10,
    SMALL_BYTES = 1 << 10,
    /* Enough that each of 4,096 ranks owns a part. */
    LARGE_BYTES = 256 << 10,
    /* The reference takes long over thousands of ranks, so it checks every so many elements. A
     * prime, so that they fall in all places within a part. */
    CHECK_STRIDE = 61,
    TENSORS_A_STEP = 100,
    TENSORS_OF_REPEAT = 20
};

typedef struct job {
    cluster cluster;
    int size;
    int64_t pending;
} job;

static void on_done(roundel_status status, const char *message, void *user)
{
    require(status == ROUNDEL_OK, "status", "%s", message);
    ((job *)user)->pending--;
}

static void open_job(job *self, int size, size_t window)
{
    rng rng = {0};
    topology topology = lay_out(EIGHT_A_HOST, size, &rng);

    *self = (job){.size = size};
    cluster_open(&self->cluster, topology, rng,
                 (conditions){.capacity = SIZE_MAX, .window = window},
                 (tuning){.fusion_threshold = FUSION_THRESHOLD, .has_shared_memory = true});
}

static void submit(job *self, int rank, roundel_op op)
{
    op.struct_size = sizeof op;
    op.dtype = ROUNDEL_FLOAT32;
    op.callback = on_done;
    op.user = self;
    self->pending++;
    node_submit(self->cluster.nodes[rank], &op, 1);
}

static void finish(job *self)
{
    cluster_run(&self->cluster, (program){0});
    require(self->pending == 0, "once", "%" PRId64 " requests never completed", self->pending);
}

/* Prints the traffic since the last call. */
static void report_traffic(const job *self, const char *prefix)
{
    traffic most = {0};

    for (int rank = 0; rank < self->size; rank++) {
        traffic *own = network_traffic(&self->cluster.network, rank);

        most = (traffic){
            MAX(most.control_messages, own->control_messages),
            MAX(most.control_bytes, own->control_bytes),
            MAX(most.data_messages, own->data_messages),
            MAX(most.data_bytes, own->data_bytes),
        };
        *own = (traffic){0};
    }
    printf("%scontrol_messages=%" PRId64 " %scontrol_bytes=%" PRId64 "\n", prefix,
           most.control_messages, prefix, most.control_bytes);
    printf("%sdata_messages=%" PRId64 " %sdata_bytes=%" PRId64 "\n", prefix, most.data_messages,
           prefix, most.data_bytes);
}

static void report_and_close(job *self)
{
    int64_t memory = 0;
    int connections = 0;

    for (int rank = 0; rank < self->size; rank++) {
        int own = network_connections(&self->cluster.network, rank);

        connections = MAX(connections, own);
        memory = MAX(memory, node_memory(self->cluster.nodes[rank])->peak);
    }
    printf("connections=%d memory=%" PRId64 "\n", connections, memory);
    cluster_free(&self->cluster);
}

static void allreduce_and_verify(job *self, const char *name, size_t bytes)
{
    const sample values = {ROUNDEL_FLOAT32, MIXED, .seed = bytes};
    const reduction_spec sum = {.count = self->size, .hosts = self->cluster.topology.hosts};
    int64_t count = (int64_t)(bytes / sizeof(float));
    char *all = heap_take((size_t)self->size, bytes);

    for (int rank = 0; rank < self->size; rank++) {
        char *own = all + (size_t)rank * bytes;

        reference_fill(own, values, rank, 0, count);
        submit(self, rank,
               (roundel_op){.collective = ROUNDEL_ALLREDUCE,
                            .name = name,
                            .input = own,
                            .output = own,
                            .count = count});
    }
    finish(self);

    for (int64_t i = 0; i < count; i += CHECK_STRIDE) {
        char expected[sizeof(float)];

        reference_reduce(expected, values, &sum, i, 1);
        require(memcmp(all + (size_t)i * sizeof expected, expected, sizeof expected) == 0, "result",
                "element %" PRId64 " differs from the reference", i);
    }
    for (int rank = 0; rank < self->size; rank++)
        require(memcmp(all + (size_t)rank * bytes, all, bytes) == 0, "result",
                "rank %d has another result than rank 0", rank);
    heap_return(all);
}

static void measure_scale(job *self, int ranks)
{
    open_job(self, ranks, WINDOW);
    allreduce_and_verify(self, "small", SMALL_BYTES);
    report_traffic(self, "small_");
    allreduce_and_verify(self, "large", LARGE_BYTES);
    report_traffic(self, "large_");
}

/* The tensors are empty, so that negotiation is all there is to them. */
static void submit_names(job *self, int rank, int first, int count)
{
    int *order = heap_take((size_t)count, sizeof *order);
    char name[32];

    for (int i = 0; i < count; i++)
        order[i] = first + i;
    shuffle(&self->cluster.rng, order, count);
    for (int i = 0; i < count; i++) {
        (void)snprintf(name, sizeof name, "gradient/%09d", order[i]);
        submit(self, rank, (roundel_op){.collective = ROUNDEL_ALLREDUCE, .name = name});
    }
    heap_return(order);
}

/* The last rank comes late, so that every tensor is pending at once. */
static void measure_pending(job *self, int tensors)
{
    open_job(self, FEW_RANKS, WINDOW);
    for (int rank = 0; rank < self->size - 1; rank++)
        submit_names(self, rank, 0, tensors);
    cluster_run(&self->cluster, (program){0});
    submit_names(self, self->size - 1, 0, tensors);
    finish(self);
    report_traffic(self, "");
}

/* The second of two like steps, in which every rank has its own order. The lanes get nothing to do,
 * so the sequencer's traffic is all of its work. */
static void measure_repeat(job *self, int ranks)
{
    open_job(self, ranks, WINDOW);
    for (int step = 0; step < 2; step++) {
        *network_traffic(&self->cluster.network, 0) = (traffic){0};
        for (int rank = 0; rank < self->size; rank++)
            submit_names(self, rank, 0, TENSORS_OF_REPEAT);
        finish(self);
    }

    const traffic *own = network_traffic(&self->cluster.network, 0);
    printf("sequencer_messages=%" PRId64 " sequencer_bytes=%" PRId64 "\n", own->control_messages,
           own->control_bytes);
}

static void measure_tensor(job *self, int bytes)
{
    static const roundel_collective collectives[] = {ROUNDEL_ALLREDUCE,      ROUNDEL_REDUCE,
                                                     ROUNDEL_REDUCE_SCATTER, ROUNDEL_BROADCAST,
                                                     ROUNDEL_ALLGATHER,      ROUNDEL_ALLTOALL};
    int64_t share = DIVIDE_UP(bytes, FEW_RANKS * (int64_t)sizeof(float));
    int64_t whole = share * FEW_RANKS;
    float *memory = heap_take((size_t)whole * 2 * FEW_RANKS, sizeof *memory);

    open_job(self, FEW_RANKS, SMALL_WINDOW);
    for (size_t i = 0; i < COUNT_OF(collectives); i++) {
        for (int rank = 0; rank < self->size; rank++)
            submit(self, rank,
                   (roundel_op){.collective = collectives[i],
                                .input = memory + whole * 2 * rank,
                                .output = memory + whole * (2 * rank + 1),
                                .count = collectives[i] == ROUNDEL_ALLGATHER ? share : whole});
        finish(self);
    }
    heap_return(memory);
}

static void measure_names(job *self, int names)
{
    open_job(self, FEW_RANKS, WINDOW);
    for (int first = 0; first < names; first += TENSORS_A_STEP) {
        for (int rank = 0; rank < self->size; rank++)
            submit_names(self, rank, first, TENSORS_A_STEP);
        finish(self);
    }
}

/* All else that makes a rank remember something: unnamed operations, a set, a pair and a join. */
static void take_step(job *self)
{
    static const int members[] = {1, FEW_RANKS - 1};
    int ids[FEW_RANKS] = {0};

    for (int rank = 0; rank < self->size; rank++) {
        submit_names(self, rank, 0, TENSORS_A_STEP);
        submit(self, rank, (roundel_op){.collective = ROUNDEL_BARRIER});
        node_add_set(self->cluster.nodes[rank], members, 2, &ids[rank], on_done, self);
        self->pending++;
    }
    finish(self);
    for (int i = 0; i < 2; i++) {
        submit(self, members[i],
               (roundel_op){.collective = ROUNDEL_JOIN, .process_set = ids[members[i]]});
        submit(self, members[i],
               (roundel_op){.collective = i == 0 ? ROUNDEL_SEND : ROUNDEL_RECEIVE,
                            .peer = members[1 - i]});
    }
    finish(self);
    for (int rank = 0; rank < self->size; rank++) {
        node_remove_set(self->cluster.nodes[rank], ids[rank], on_done, self);
        self->pending++;
    }
    finish(self);
}

static void measure_steps(job *self, int steps)
{
    open_job(self, FEW_RANKS, WINDOW);
    for (int step = 0; step < steps; step++)
        take_step(self);
}

static void add_transfer(job *self, int sender, int receiver, float *values, int count)
{
    submit(self, sender,
           (roundel_op){
               .collective = ROUNDEL_SEND, .input = values, .count = count, .peer = receiver});
    submit(self, receiver,
           (roundel_op){.collective = ROUNDEL_RECEIVE,
                        .output = values + count,
                        .count = count,
                        .peer = sender});
}

typedef struct crossing {
    job *job;
    float *values;
    int count;
    bool has_crossed;
} crossing;

static void send_to_leaders(const crossing *self, bool of_other_host)
{
    static const int leaders[] = {0, 8};

    for (int i = 0; i < 4; i++) {
        int host = i / 2;

        add_transfer(self->job, leaders[host] + 1 + i % 2, leaders[of_other_host ? 1 - host : host],
                     self->values, self->count);
    }
}

static void cross_once_under_way(void *state, int rank)
{
    crossing *self = state;
    cluster *cluster = &self->job->cluster;

    if (self->has_crossed || rank != 10 ||
        network_traffic(&cluster->network, rank)->data_bytes == 0)
        return;
    self->has_crossed = true;
    send_to_leaders(self, true);
}

/* Two ranks of each host send twice to its leader, and then to the other host's leader. Each leader
 * has two lanes, and a send between hosts ends only once it is read. So if a local send waited for
 * the later one between hosts, no lane would ever come free. */
static void measure_crossing(job *self, int count)
{
    crossing plan = {self, heap_take(2 * (size_t)count, sizeof(float)), .count = count};
    rng rng = {0};

    *self = (job){.size = 11};
    cluster_open(&self->cluster, lay_out(EIGHT_A_HOST, self->size, &rng), rng,
                 (conditions){.needs_flush = true, .capacity = SIZE_MAX, .window = SMALL_WINDOW},
                 (tuning){.has_shared_memory = true, .pair_lanes = 2});
    send_to_leaders(&plan, false);
    send_to_leaders(&plan, false);
    cluster_run(&self->cluster, (program){.before_turn = cross_once_under_way, .state = &plan});
    finish(self);
    heap_return(plan.values);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(job *self, int amount);
        int most;
    } workloads[] = {{"scale", measure_scale, ROUNDEL_MAX_RANKS},
                     {"repeat", measure_repeat, ROUNDEL_MAX_RANKS},
                     {"pending", measure_pending, ROUNDEL_MAX_PENDING},
                     {"tensor", measure_tensor, INT32_MAX},
                     {"names", measure_names, INT32_MAX - TENSORS_A_STEP},
                     {"steps", measure_steps, INT32_MAX},
                     {"crossing", measure_crossing, INT32_MAX / 2}};
    int64_t amount;
    job job;

    for (size_t i = 0; argc == 3 && i < COUNT_OF(workloads); i++) {
        if (strcmp(argv[1], workloads[i].name) != 0 ||
            !parse_integer(argv[2], 1, workloads[i].most, &amount))
            continue;
        check_context("%s %s", argv[1], argv[2]);
        workloads[i].run(&job, (int)amount);
        report_and_close(&job);
        return 0;
    }
    (void)fputs("usage: measure_costs scale|pending|tensor|names|steps|crossing|repeat AMOUNT\n",
                stderr);
    return 2;
}
