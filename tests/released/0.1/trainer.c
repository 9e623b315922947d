/* Uses every function of roundel.h, on three ranks. Its argument is the path for a timeline. */
#include <sched.h>
#include <string.h>

#include "check.h"

#define OP(...) ((roundel_op){.struct_size = sizeof(roundel_op), __VA_ARGS__})

enum {
    RANKS = 3,
    COUNT = 1200
};

static roundel_group *group;
static int rank;

static void reduce_and_broadcast(void)
{
    static float values[COUNT], result[COUNT];

    for (int i = 0; i < COUNT; i++)
        values[i] = (float)(i % 20 + rank * 3);
    OK(roundel_allreduce(group, "mean", values, result, COUNT, ROUNDEL_FLOAT32, ROUNDEL_AVERAGE));
    for (int i = 0; i < COUNT; i++)
        CHECK(result[i] == (float)(i % 20 + 3));

    OK(roundel_execute(group, &OP(.collective = ROUNDEL_REDUCE, .root = 1, .input = values,
                                  .output = result, .shape = (int64_t[]){3, COUNT / 3},
                                  .dimensions = 2, .dtype = ROUNDEL_FLOAT32, .prescale = 2,
                                  .postscale = 0.25, .wire_dtype = ROUNDEL_FLOAT16, .ordered = 1)));
    for (int i = 0; i < COUNT && rank == 1; i++)
        CHECK(result[i] == (float)(i % 20 + 3) * 1.5F);

    OK(roundel_broadcast(group, "weights", values, COUNT, ROUNDEL_FLOAT32, 2));
    for (int i = 0; i < COUNT; i++)
        CHECK(values[i] == (float)(i % 20 + 6));
}

static void note_status(roundel_status status, const char *message, void *user)
{
    *(int *)user = status == ROUNDEL_OK && message[0] == '\0';
}

static void submit_without_waiting(void)
{
    int64_t low = 10 + rank, high = 20 + rank, product = 2 + rank;
    roundel_request *requests[3];
    roundel_op ops[2];
    int has_called_back = 0;

    ops[0] = OP(.collective = ROUNDEL_ALLREDUCE, .name = "low", .input = &low, .output = &low,
                .count = 1, .dtype = ROUNDEL_INT64, .reduction = ROUNDEL_MIN, .priority = 1);
    ops[1] = OP(.collective = ROUNDEL_ALLREDUCE, .name = "high", .input = &high, .output = &high,
                .count = 1, .dtype = ROUNDEL_INT64, .reduction = ROUNDEL_MAX, .priority = 1);
    OK(roundel_submit_grouped(group, ops, 2, requests));
    OK(roundel_submit(group,
                      &OP(.collective = ROUNDEL_ALLREDUCE, .input = &product, .output = &product,
                          .count = 1, .dtype = ROUNDEL_INT64, .reduction = ROUNDEL_PRODUCT,
                          .callback = note_status, .user = &has_called_back),
                      &requests[2]));
    while (!roundel_test(requests[2]))
        sched_yield();
    for (int i = 0; i < 3; i++)
        OK(roundel_wait(requests[i]));
    CHECK(low == 10 && high == 22 && product == 24 && has_called_back);
}

typedef struct table {
    int32_t values[8];
    int64_t indices[8];
    int64_t rows;
} table;

static void *provide(roundel_result result, const int64_t *shape, int dimensions, size_t bytes,
                     void *user)
{
    table *made = user;

    CHECK(dimensions == 1 && shape[0] <= 8 && bytes > 0);
    made->rows = shape[0];
    return result == ROUNDEL_RESULT_INDICES ? (void *)made->indices : made->values;
}

static void move_rows(void)
{
    int32_t own[RANKS] = {rank * 10, rank * 10 + 1, rank * 10 + 2};
    int64_t from[RANKS];
    table got;

    OK(roundel_execute(group, &OP(.collective = ROUNDEL_ALLGATHER, .input = own, .count = rank,
                                  .dtype = ROUNDEL_INT32, .allocate = provide, .user = &got,
                                  .received_splits = from)));
    CHECK(got.rows == 3 && from[0] == 0 && from[2] == 2);
    CHECK(got.values[0] == 10 && got.values[1] == 20 && got.values[2] == 21);

    OK(roundel_execute(group, &OP(.collective = ROUNDEL_ALLTOALL, .input = own, .count = RANKS,
                                  .dtype = ROUNDEL_INT32, .allocate = provide, .user = &got,
                                  .splits = (int64_t[]){1, 1, 1}, .split_count = RANKS)));
    CHECK(got.rows == 3 && got.values[0] == rank && got.values[2] == 20 + rank);

    OK(roundel_execute(group, &OP(.collective = ROUNDEL_REDUCE_SCATTER, .input = own,
                                  .output = got.values, .count = RANKS, .dtype = ROUNDEL_INT32)));
    CHECK(got.values[0] == 30 + 3 * rank);

    OK(roundel_execute(group, &OP(.collective = ROUNDEL_SPARSE_ALLREDUCE, .input = own, .count = 2,
                                  .dtype = ROUNDEL_INT32, .allocate = provide, .user = &got,
                                  .indices = (int64_t[]){700, rank}, .table_rows = 1000)));
    CHECK(got.rows == 4 && got.indices[1] == 1 && got.indices[3] == 700);
    CHECK(got.values[1] == 11 && got.values[3] == 30);
}

static void work_in_pairs(void)
{
    double value = rank + 0.5;
    int set, last = -1;

    OK(roundel_add_process_set(group, (int[]){2, 0}, 2, &set));
    if (rank != 1) {
        OK(roundel_execute(group,
                           &OP(.collective = ROUNDEL_ALLREDUCE, .process_set = set, .input = &value,
                               .output = &value, .count = 1, .dtype = ROUNDEL_FLOAT64)));
    }
    OK(roundel_remove_process_set(group, set));
    if (rank != 0) {
        OK(roundel_execute(group, &OP(.collective = rank == 2 ? ROUNDEL_SEND : ROUNDEL_RECEIVE,
                                      .peer = 3 - rank, .input = &value, .output = &value,
                                      .count = 1, .dtype = ROUNDEL_FLOAT64)));
    }
    CHECK(value == 3);
    OK(roundel_execute(group, &OP(.collective = ROUNDEL_JOIN, .output = &last)));
    CHECK(last >= 0 && last < RANKS);
}

static void fail_and_go_on(void)
{
    uint8_t bytes[RANKS] = {0};

    CHECK(roundel_allreduce(group, "uneven", bytes, bytes, 1 + rank, ROUNDEL_UINT8, ROUNDEL_SUM) ==
          ROUNDEL_ERROR_MISMATCH);
    CHECK(strncmp(roundel_last_error(), "roundel: ", 9) == 0);
    CHECK(roundel_recover(&group) == ROUNDEL_ERROR_INVALID && roundel_epoch(group) == 0);
    OK(roundel_commit(group, 0));
}

static void count_facts(const char *topic, const char *name, const char *value, const char *note,
                        void *user)
{
    *(int *)user += strcmp(topic, "option") == 0 && strcmp(name, "ROUNDEL_LOG") == 0 &&
                    strcmp(value, "info") == 0 && note[0] != '\0';
}

static void count_lines(roundel_log_level level, const char *line, void *user)
{
    *(_Atomic int *)user += level == ROUNDEL_LOG_INFO && line[0] != '\0';
}

int main(int count, char **arguments)
{
    _Atomic int lines = 0;
    roundel_config config = {.struct_size = sizeof config,
                             .options = (const char *[]){"ROUNDEL_LOG=info", NULL},
                             .logger = count_lines,
                             .logger_user = (void *)&lines};
    roundel_counters counters = {.struct_size = sizeof counters};
    roundel_span step = {.kind = ROUNDEL_SPAN_STEP};
    int facts = 0;

    CHECK(count == 2 && strchr(roundel_version(), '.') != NULL);
    OK(roundel_init(&config, &group));
    rank = roundel_rank(group);
    CHECK(roundel_size(group) == RANKS && roundel_local_size(group) == RANKS);
    CHECK(roundel_local_rank(group) == rank && lines > 0);

    OK(roundel_start_timeline(group, arguments[1]));
    OK(roundel_barrier(group, "start"));
    roundel_begin_span(group, &step);
    reduce_and_broadcast();
    submit_without_waiting();
    move_rows();
    roundel_end_span(group, &step);
    work_in_pairs();
    fail_and_go_on();
    OK(roundel_stop_timeline(group));

    OK(roundel_read_counters(group, &counters));
    OK(roundel_inspect(group, count_facts, &facts));
    CHECK(counters.operations >= 10 && counters.bytes >= 3 * sizeof(float[COUNT]) && facts == 1);
    OK(roundel_shutdown(group));
    return puts("done") < 0;
}
