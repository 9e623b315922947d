/* Jobs that span several hosts, or have many ranks. */
#include <inttypes.h>

#include "scenario.h"

SCENARIO(local_place)
{
    job job = job_join();

    printf("%d/%d\n", roundel_local_rank(job.group), roundel_local_size(job.group));
    job_leave(&job);
}

/* Prints what NCCL would read once the job has formed. The argument may be an option. */
SCENARIO(nccl_interface)
{
    const char *options[] = {argument[0] != '\0' ? argument : NULL, NULL};
    roundel_config config = {.struct_size = sizeof config, .options = options};
    roundel_group *group;

    /* The C library now owns the array, and setenv() would move it from under a reader. */
    EXPECT(setenv("BEFORE", "kept", 1) == 0);
    char **before = environ;
    size_t count = 0;
    while (before[count] != NULL)
        count++;
    const char *first = before[0];

    EXPECT_OK(roundel_init(&config, &group));
    EXPECT(before[0] == first && before[count] == NULL);
    EXPECT(setenv("AFTER", "added", 1) == 0 && getenv("BEFORE") != NULL);

    const char *value = getenv("NCCL_SOCKET_IFNAME");
    puts(value != NULL ? value : "unset");
    EXPECT_OK(roundel_barrier(group, NULL));
    EXPECT_OK(roundel_shutdown(group));
}

static void print_if_transport_in_use(const char *topic, const char *name, const char *value,
                                      const char *note, void *user)
{
    (void)note;
    (void)user;
    if (strcmp(topic, "transport") == 0 && strcmp(value, "in use") == 0)
        puts(name);
}

SCENARIO(transports_in_use)
{
    job job = job_join();

    EXPECT_OK(roundel_inspect(job.group, print_if_transport_in_use, NULL));
    job_leave(&job);
}

/* Prints what one all-reduce made this rank send: in all, and to other hosts. */
SCENARIO(traffic)
{
    job job = job_join();
    int count = number_in(argument);
    float *data = allocate((size_t)count * sizeof *data);

    EXPECT_OK(roundel_allreduce(job.group, "big", data, data, count, ROUNDEL_FLOAT32, ROUNDEL_SUM));
    printf("%" PRIu64 " %" PRIu64 "\n", counters_of(&job).sent_bytes,
           counters_of(&job).network_bytes);
    EXPECT_OK(roundel_barrier(job.group, NULL));
    job_leave(&job);
    free(data);
}

/* The test looks at the sockets during the pause. */
SCENARIO(rest_after_barrier)
{
    job job = job_join();

    EXPECT_OK(roundel_barrier(job.group, NULL));
    pause_for_test("resting");
    job_leave(&job);
}

/* This scenario runs each collective once, and checks it cheaply enough for many ranks on few
 * cores. */

enum {
    /* Above the size at which a reduction is cut into parts, and a prime so that they differ. */
    ELEMENT_COUNT = 5003
};

typedef struct rank_buffers {
    job job;
    float input[ELEMENT_COUNT];
    float output[ELEMENT_COUNT];
    int64_t indices[ELEMENT_COUNT];
    int64_t rows;
} rank_buffers;

/* Small enough that float16 holds the sum over 64 ranks. */
static float value_at(int rank, int64_t position)
{
    uint64_t state = (uint64_t)rank * ELEMENT_COUNT + (uint64_t)position;

    return (float)(random_next(&state) % 32);
}

static void *provide_result(roundel_result result, const int64_t *shape, int dimensions,
                            size_t bytes, void *user)
{
    rank_buffers *self = user;

    (void)bytes;
    EXPECT(dimensions == 1 && shape[0] <= ELEMENT_COUNT);
    self->rows = shape[0];
    return result == ROUNDEL_RESULT_INDICES ? (void *)self->indices : self->output;
}

static roundel_op start_op(rank_buffers *self, roundel_collective collective, int64_t count)
{
    bool allocates = collective == ROUNDEL_ALLGATHER || collective == ROUNDEL_ALLTOALL ||
                     collective == ROUNDEL_REDUCE_SCATTER || collective == ROUNDEL_SPARSE_ALLREDUCE;

    for (int i = 0; i < ELEMENT_COUNT; i++)
        self->output[i] = -1;
    return (roundel_op){.struct_size = sizeof(roundel_op),
                        .collective = collective,
                        .input = self->input,
                        .output = allocates ? NULL : self->output,
                        .allocate = allocates ? provide_result : NULL,
                        .user = self,
                        .count = count,
                        .dtype = ROUNDEL_FLOAT32};
}

/* The sums over every `stride`th rank, from position `first` on. */
static void expect_sums(const rank_buffers *self, int stride, int64_t first, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        float sum = 0;

        for (int rank = 0; rank < self->job.size; rank += stride)
            sum += value_at(rank, first + i);
        EXPECT(self->output[i] == sum);
    }
}

static const float *expect_copy(const float *got, int rank, int64_t first, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        EXPECT(got[i] == value_at(rank, first + i));
    return got + count;
}

static void check_allreduce(rank_buffers *self, roundel_op variant)
{
    roundel_op op = start_op(self, ROUNDEL_ALLREDUCE, ELEMENT_COUNT);

    op.priority = variant.priority;
    op.ordered = variant.ordered;
    op.wire_dtype = variant.wire_dtype;
    EXPECT_OK(roundel_execute(self->job.group, &op));
    expect_sums(self, 1, 0, ELEMENT_COUNT);
}

/* Orthogonal tensors add up, and equal ones stay as they are, whatever the tree. */
static void check_adasum(rank_buffers *self)
{
    roundel_op op = start_op(self, ROUNDEL_ALLREDUCE, self->job.size);

    for (int i = 0; i < self->job.size; i++)
        self->output[i] = i == self->job.rank ? (float)i + 1 : 0;
    op.input = self->output;
    op.reduction = ROUNDEL_ADASUM;
    EXPECT_OK(roundel_execute(self->job.group, &op));
    for (int i = 0; i < self->job.size; i++)
        EXPECT(self->output[i] == (float)i + 1);

    for (int i = 0; i < self->job.size; i++)
        self->output[i] = value_at(0, i);
    EXPECT_OK(roundel_execute(self->job.group, &op));
    expect_copy(self->output, 0, 0, self->job.size);
}

static void check_grouped(rank_buffers *self)
{
    roundel_op ops[] = {start_op(self, ROUNDEL_ALLREDUCE, 3), start_op(self, ROUNDEL_ALLREDUCE, 7)};
    roundel_request *requests[2];

    ops[1].input = self->input + 3;
    ops[1].output = self->output + 3;
    EXPECT_OK(roundel_submit_grouped(self->job.group, ops, 2, requests));
    EXPECT_OK(roundel_wait(requests[0]));
    EXPECT_OK(roundel_wait(requests[1]));
    expect_sums(self, 1, 0, 10);
}

static void check_rooted(rank_buffers *self)
{
    roundel_op op = start_op(self, ROUNDEL_REDUCE, ELEMENT_COUNT);

    op.root = self->job.size - 1;
    EXPECT_OK(roundel_execute(self->job.group, &op));
    if (self->job.rank == op.root)
        expect_sums(self, 1, 0, ELEMENT_COUNT);

    op.collective = ROUNDEL_BROADCAST;
    op.root = self->job.size / 2;
    EXPECT_OK(roundel_execute(self->job.group, &op));
    expect_copy(self->output, op.root, 0, ELEMENT_COUNT);
}

static void check_reduce_scatter(rank_buffers *self)
{
    roundel_op op = start_op(self, ROUNDEL_REDUCE_SCATTER, ELEMENT_COUNT);
    int rank = self->job.rank;
    int64_t share = ELEMENT_COUNT / self->job.size;
    int longer = ELEMENT_COUNT % self->job.size;

    EXPECT_OK(roundel_execute(self->job.group, &op));
    EXPECT(self->rows == share + (rank < longer));
    expect_sums(self, 1, rank * share + (rank < longer ? rank : longer), self->rows);
}

static void check_allgather(rank_buffers *self)
{
    roundel_op op = start_op(self, ROUNDEL_ALLGATHER, self->job.rank % 5);
    const float *next = self->output;

    EXPECT_OK(roundel_execute(self->job.group, &op));
    for (int rank = 0; rank < self->job.size; rank++)
        next = expect_copy(next, rank, 0, rank % 5);
    EXPECT(next == self->output + self->rows);
}

static int64_t rows_dealt(int from, int to)
{
    return (from + 2 * to) % 5;
}

static int64_t rows_dealt_before(int from, int to)
{
    return to == 0 ? 0 : rows_dealt_before(from, to - 1) + rows_dealt(from, to - 1);
}

static void check_alltoall(rank_buffers *self)
{
    int own = self->job.rank;
    roundel_op op = start_op(self, ROUNDEL_ALLTOALL, rows_dealt_before(own, self->job.size));
    int64_t *splits = allocate((size_t)self->job.size * sizeof *splits);
    const float *next = self->output;

    for (int rank = 0; rank < self->job.size; rank++)
        splits[rank] = rows_dealt(own, rank);
    op.splits = splits;
    op.split_count = self->job.size;
    EXPECT_OK(roundel_execute(self->job.group, &op));
    for (int rank = 0; rank < self->job.size; rank++)
        next = expect_copy(next, rank, rows_dealt_before(rank, own), rows_dealt(rank, own));
    EXPECT(next == self->output + self->rows);
    free(splits);
}

/* Each rank shares one row with the rank after it, and one with the rank before. */
static void check_sparse(rank_buffers *self)
{
    const int64_t spacing = 1000;
    int size = self->job.size;
    roundel_op op = start_op(self, ROUNDEL_SPARSE_ALLREDUCE, 2);
    int64_t indices[] = {(self->job.rank + 1) * spacing, self->job.rank * spacing};

    op.indices = indices;
    op.table_rows = size * spacing + 1;
    EXPECT_OK(roundel_execute(self->job.group, &op));
    EXPECT(self->rows == size + 1);
    for (int row = 0; row <= size; row++) {
        EXPECT(self->indices[row] == row * spacing);
        EXPECT(self->output[row] ==
               (row > 0 ? value_at(row - 1, 0) : 0) + (row < size ? value_at(row, 1) : 0));
    }
}

static void check_neighbours(rank_buffers *self)
{
    roundel_op send = start_op(self, ROUNDEL_SEND, ELEMENT_COUNT);
    roundel_op receive = start_op(self, ROUNDEL_RECEIVE, ELEMENT_COUNT);
    roundel_request *sending;

    send.peer = (self->job.rank + 1) % self->job.size;
    receive.peer = (self->job.rank + self->job.size - 1) % self->job.size;
    EXPECT_OK(roundel_submit(self->job.group, &send, &sending));
    EXPECT_OK(roundel_execute(self->job.group, &receive));
    EXPECT_OK(roundel_wait(sending));
    expect_copy(self->output, receive.peer, 0, ELEMENT_COUNT);
}

static void check_process_set(rank_buffers *self)
{
    roundel_op op = start_op(self, ROUNDEL_ALLREDUCE, ELEMENT_COUNT);
    int count = (self->job.size + 1) / 2;
    int *evens = allocate((size_t)count * sizeof *evens);

    for (int i = 0; i < count; i++)
        evens[i] = 2 * i;
    EXPECT_OK(roundel_add_process_set(self->job.group, evens, count, &op.process_set));
    if (self->job.rank % 2 == 0) {
        EXPECT_OK(roundel_execute(self->job.group, &op));
        expect_sums(self, 2, 0, ELEMENT_COUNT);
    }
    EXPECT_OK(roundel_remove_process_set(self->job.group, op.process_set));
    free(evens);
}

/* Every third rank has one more step. */
static void check_join(rank_buffers *self)
{
    roundel_op op = start_op(self, ROUNDEL_ALLREDUCE, ELEMENT_COUNT);
    int last = -1;

    op.name = "last step";
    if (self->job.rank % 3 == 0) {
        EXPECT_OK(roundel_execute(self->job.group, &op));
        expect_sums(self, 3, 0, ELEMENT_COUNT);
    }
    op = (roundel_op){.struct_size = sizeof op, .collective = ROUNDEL_JOIN, .output = &last};
    EXPECT_OK(roundel_execute(self->job.group, &op));
    EXPECT(last % 3 == 0);
}

SCENARIO(each_collective)
{
    static rank_buffers self;

    self.job = job_join();
    for (int i = 0; i < ELEMENT_COUNT; i++)
        self.input[i] = value_at(self.job.rank, i);

    check_allreduce(&self, (roundel_op){0});
    check_allreduce(&self, (roundel_op){.priority = 1});
    check_allreduce(&self, (roundel_op){.ordered = 1});
    check_allreduce(&self, (roundel_op){.wire_dtype = ROUNDEL_FLOAT16});
    check_adasum(&self);
    check_grouped(&self);
    check_rooted(&self);
    check_reduce_scatter(&self);
    check_allgather(&self);
    check_alltoall(&self);
    check_sparse(&self);
    check_neighbours(&self);
    check_process_set(&self);
    check_join(&self);

    EXPECT_OK(roundel_barrier(self.job.group, NULL));
    expect_copy(self.input, self.job.rank, 0, ELEMENT_COUNT);
    puts("done");
    job_leave(&self.job);
}
