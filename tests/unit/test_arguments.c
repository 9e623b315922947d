/* What the public functions refuse, in a job of one. */
#include "unit.h"

#include <roundel/roundel.h>

#include <math.h>

static float data[8];

static roundel_op valid(void)
{
    return (roundel_op){.struct_size = sizeof(roundel_op),
                        .collective = ROUNDEL_ALLREDUCE,
                        .name = "w",
                        .input = data,
                        .output = data,
                        .count = 4,
                        .dtype = ROUNDEL_FLOAT32};
}

static void never_called(roundel_status status, const char *message, void *user)
{
    (void)status;
    (void)user;
    fail_msg("a refused operation called back: %s", message);
}

static void assert_refused(roundel_group *group, roundel_op op, const char *words)
{
    roundel_request *request = (roundel_request *)data;
    roundel_op next = valid();

    op.callback = never_called;
    assert_int_equal(roundel_submit(group, &op, &request), ROUNDEL_ERROR_INVALID);
    assert_contains(roundel_last_error(), words);
    assert_null(request);
    assert_int_equal(roundel_execute(group, &next), ROUNDEL_OK);
}

#define REFUSED(words, ...)                                                                        \
    do {                                                                                           \
        roundel_op op = valid();                                                                   \
        __VA_ARGS__;                                                                               \
        assert_refused(*state, op, words);                                                         \
    } while (0)

TEST(a_bad_field_is_named_with_its_tensor)
{
    static char long_name[ROUNDEL_MAX_NAME_LENGTH + 2];
    const int64_t shape[] = {2, 3, -1};
    const int64_t vast[] = {INT64_MAX, INT64_MAX};

    memset(long_name, 'n', sizeof long_name - 1);
    REFUSED("roundel: allreduce \"w\": count is -1", op.count = -1);
    REFUSED("set it to sizeof(roundel_op)", op.struct_size = 0);
    REFUSED("collective is 0", op.collective = 0);
    REFUSED("dtype is 0", op.dtype = 0);
    REFUSED("dtype is 99", op.dtype = 99);
    REFUSED("reduction is -1", op.reduction = (roundel_reduction)-1);
    REFUSED("input is NULL", op.input = NULL);
    REFUSED("output is NULL", op.output = NULL);
    REFUSED("overlap", op.output = data + 1);
    REFUSED("it sets prescale", op.collective = ROUNDEL_BROADCAST, op.prescale = 10);
    REFUSED("it sets postscale", op.collective = ROUNDEL_ALLGATHER, op.postscale = 10);
    REFUSED("it sets splits", op.collective = ROUNDEL_REDUCE_SCATTER, op.splits = shape);
    REFUSED("it sets received_splits", op.received_splits = (int64_t[]){0});
    REFUSED("it sets indices", op.indices = shape);
    REFUSED("must be finite", op.prescale = NAN);
    REFUSED("bool cannot be averaged", op.dtype = ROUNDEL_BOOL, op.reduction = ROUNDEL_AVERAGE);
    REFUSED("limit of 4096 bytes", op.name = long_name);
    REFUSED("dimensions is 33", op.shape = shape, op.dimensions = 33);
    REFUSED("shape is NULL", op.dimensions = 1);
    REFUSED("shape[2] is -1", op.shape = shape, op.dimensions = 3);
    REFUSED("count is 4, but the shape has 6", op.shape = shape, op.dimensions = 2);
    REFUSED("limit of 128 TiB", op.shape = vast, op.dimensions = 2);
    REFUSED("limit of 128 TiB", op.count = INT64_MAX);
    REFUSED("for a scalar, set count to 1", op.shape = shape);
    REFUSED("process_set is -2", op.process_set = -2);
    REFUSED("memory is 7", op.memory = 7);
    REFUSED("but memory is host", op.device = 1);
    REFUSED("but memory is host", op.stream = data);
    REFUSED("but memory is host", op.ready_event = data);
    REFUSED("but memory is host", op.stream_ordered = 1);
}

static void *no_memory(roundel_result result, const int64_t *shape, int dimensions, size_t bytes,
                       void *user)
{
    (void)result;
    (void)shape;
    (void)dimensions;
    (void)bytes;
    (void)user;
    return NULL;
}

static roundel_op valid_sparse(void)
{
    static const int64_t indices[] = {3, 0, 3, 1};
    roundel_op op = valid();

    op.collective = ROUNDEL_SPARSE_ALLREDUCE;
    op.output = NULL;
    op.allocate = no_memory;
    op.indices = indices;
    op.table_rows = 4;
    return op;
}

TEST(a_field_that_does_not_suit_the_collective_is_named)
{
    REFUSED("collective is 13", op.collective = ROUNDEL_PROBE + 1);
    REFUSED("gets the sender", op.collective = ROUNDEL_PROBE, op.output = NULL);
    REFUSED("no set", op.collective = ROUNDEL_PROBE, op.process_set = 1);
    REFUSED("wire_dtype", op.wire_dtype = ROUNDEL_UINT8);
    REFUSED("error_feedback", op.error_feedback = 1);
    REFUSED("wire_dtype", op.wire_dtype = 99);
    REFUSED("wire_dtype", op.wire_dtype = ROUNDEL_FLOAT16, op.dtype = ROUNDEL_FLOAT64);
    REFUSED("wire_dtype", op.wire_dtype = ROUNDEL_FLOAT16, op.reduction = ROUNDEL_MAX);
    REFUSED("wire_dtype", op = valid_sparse(), op.wire_dtype = ROUNDEL_FLOAT16);
    REFUSED("adasum", op.reduction = ROUNDEL_ADASUM, op.dtype = ROUNDEL_INT32);
    REFUSED("adasum", op.reduction = ROUNDEL_ADASUM, op.collective = ROUNDEL_REDUCE);
    REFUSED("adasum", op.reduction = ROUNDEL_ADASUM, op.collective = ROUNDEL_REDUCE_SCATTER);
    REFUSED("sums or averages", op.skips_zero_rows = 1, op.reduction = ROUNDEL_MAX);
    REFUSED("only for an allreduce", op.skips_zero_rows = 1, op.collective = ROUNDEL_REDUCE);
    REFUSED("a scalar has no rows", op.skips_zero_rows = 1, op.shape = &op.count, op.count = 1);
    REFUSED("peer is 1", op.collective = ROUNDEL_SEND, op.peer = 1);
    REFUSED("this rank itself", op.collective = ROUNDEL_SEND, op.peer = 0);
    REFUSED("peer is -1", op.collective = ROUNDEL_RECEIVE, op.peer = -1);
    REFUSED("allocate", op = valid_sparse(), op.allocate = NULL, op.output = data);
    REFUSED("indices is NULL", op = valid_sparse(), op.indices = NULL);
    REFUSED("table_rows is -1", op = valid_sparse(), op.table_rows = -1);
    REFUSED("sum", op = valid_sparse(), op.reduction = ROUNDEL_MIN);
}

static void assert_invalid(roundel_status status, const char *words)
{
    assert_int_equal(status, ROUNDEL_ERROR_INVALID);
    assert_contains(roundel_last_error(), words);
}

/* For what depends on the members, and so may be found only after the submit. */
#define FAILS(words, ...)                                                                          \
    do {                                                                                           \
        roundel_op op = valid();                                                                   \
        __VA_ARGS__;                                                                               \
        assert_invalid(roundel_execute(*state, &op), words);                                       \
    } while (0)

TEST(a_missing_or_misplaced_output_is_named)
{
    REFUSED("output is NULL", op.collective = ROUNDEL_REDUCE, op.output = NULL);
    REFUSED("it sets allocate", op.output = NULL, op.allocate = no_memory);
    FAILS("neither an output", op.collective = ROUNDEL_ALLGATHER, op.output = NULL);
    FAILS("neither an output", op.collective = ROUNDEL_REDUCE_SCATTER, op.output = NULL);
    FAILS("overlap", op.collective = ROUNDEL_ALLGATHER, op.output = data + 1);
    FAILS("overlap", op.collective = ROUNDEL_REDUCE_SCATTER, op.output = data + 1);
    FAILS("overlap", op.collective = ROUNDEL_ALLTOALL);
}

/* The second of two is spoilt, and then neither name may be left pending. */
static void assert_group_refused(roundel_group *group, roundel_op second, const char *words)
{
    roundel_op ops[] = {valid(), second};
    roundel_request *requests[2];

    ops[0].name = "v";
    ops[0].input = ops[0].output = data + 4;
    ops[0].callback = ops[1].callback = never_called;
    assert_invalid(roundel_submit_grouped(group, ops, 2, requests), words);

    ops[0].callback = NULL;
    ops[1] = valid();
    assert_int_equal(roundel_submit_grouped(group, ops, 2, requests), ROUNDEL_OK);
    assert_int_equal(roundel_wait(requests[0]), ROUNDEL_OK);
    assert_int_equal(roundel_wait(requests[1]), ROUNDEL_OK);
}

#define GROUP_REFUSED(words, ...)                                                                  \
    do {                                                                                           \
        roundel_op op = valid();                                                                   \
        __VA_ARGS__;                                                                               \
        assert_group_refused(*state, op, words);                                                   \
    } while (0)

TEST(a_group_is_refused_for_any_one_item)
{
    roundel_op alone = valid();
    roundel_request *request;

    GROUP_REFUSED("\"w\": count is -1", op.count = -1);
    GROUP_REFUSED("that is ops[1]", op.dtype = 0);
    GROUP_REFUSED("priority", op.priority = 1);
    GROUP_REFUSED("ordered", op.ordered = 1);
    GROUP_REFUSED("process", op.process_set = 1);
    GROUP_REFUSED("join", op.collective = ROUNDEL_JOIN);
    GROUP_REFUSED("probe", op.collective = ROUNDEL_PROBE);
    assert_invalid(roundel_submit_grouped(*state, &alone, -1, &request), "count is -1");
    assert_invalid(roundel_submit_grouped(*state, &alone, ROUNDEL_MAX_GROUPED + 1, &request),
                   "16384");
    assert_invalid(roundel_submit_grouped(*state, NULL, 1, &request), "NULL");
    assert_invalid(roundel_submit_grouped(*state, &alone, 1, NULL), "callback");
    assert_invalid(roundel_submit_grouped(NULL, &alone, 1, &request), "group is NULL");
}

TEST(the_largest_group_completes)
{
    static roundel_op ops[ROUNDEL_MAX_GROUPED];
    static roundel_request *requests[ROUNDEL_MAX_GROUPED];
    static float values[ROUNDEL_MAX_GROUPED];

    for (int i = 0; i < ROUNDEL_MAX_GROUPED; i++) {
        values[i] = (float)i;
        ops[i] = valid();
        ops[i].name = NULL;
        ops[i].input = ops[i].output = &values[i];
        ops[i].count = 1;
        ops[i].postscale = 2;
    }
    assert_int_equal(roundel_submit_grouped(*state, ops, ROUNDEL_MAX_GROUPED, requests),
                     ROUNDEL_OK);
    for (int i = 0; i < ROUNDEL_MAX_GROUPED; i++) {
        assert_int_equal(roundel_wait(requests[i]), ROUNDEL_OK);
        assert_int_equal((int)values[i], 2 * i);
    }
}

TEST(a_bad_process_set_is_named)
{
    const int ranks[] = {0, 1, -1};
    int id;

    assert_invalid(roundel_add_process_set(*state, ranks, 0, &id), "0 ranks");
    assert_invalid(roundel_add_process_set(*state, ranks + 1, 1, &id), "rank 1, but");
    assert_invalid(roundel_add_process_set(*state, ranks + 2, 1, &id), "rank -1");
    assert_invalid(roundel_add_process_set(*state, NULL, 1, &id), "0 ranks");
    assert_invalid(roundel_add_process_set(*state, ranks, 1, NULL), "NULL");
    assert_invalid(roundel_add_process_set(NULL, ranks, 1, &id), "group is NULL");
    assert_invalid(roundel_remove_process_set(*state, ROUNDEL_ALL_RANKS), "cannot be removed");
    assert_invalid(roundel_remove_process_set(*state, 77), "77");

    assert_int_equal(roundel_add_process_set(*state, ranks, 1, &id), ROUNDEL_OK);
    assert_int_equal(roundel_remove_process_set(*state, id), ROUNDEL_OK);
    assert_invalid(roundel_remove_process_set(*state, id), "does not exist");
}

TEST(null_handles_are_refused)
{
    roundel_op op = valid();

    assert_int_equal(roundel_execute(NULL, &op), ROUNDEL_ERROR_INVALID);
    assert_contains(roundel_last_error(), "group is NULL");
    assert_int_equal(roundel_execute(*state, NULL), ROUNDEL_ERROR_INVALID);
    assert_int_equal(roundel_submit(*state, &op, NULL), ROUNDEL_ERROR_INVALID);
    assert_int_equal(roundel_wait(NULL), ROUNDEL_ERROR_INVALID);
    assert_int_equal(roundel_init(NULL, NULL), ROUNDEL_ERROR_INVALID);
    assert_int_equal(roundel_rank(NULL), -1);
    assert_int_equal(roundel_shutdown(NULL), ROUNDEL_OK);
    assert_invalid(roundel_commit(NULL, 0), "roundel_commit: group is NULL");
    assert_invalid(roundel_recover(NULL), "roundel_recover: group is NULL");
    assert_invalid(roundel_recover(&(roundel_group *){NULL}), "roundel_recover: group is NULL");
    assert_invalid(roundel_remove_process_set(NULL, 1), "group is NULL");
    assert_invalid(roundel_start_timeline(NULL, ""), "roundel_start_timeline: group is NULL");
    assert_invalid(roundel_stop_timeline(NULL), "roundel_stop_timeline: group is NULL");
    assert_invalid(roundel_read_counters(*state, NULL), "counters is NULL");
    assert_invalid(roundel_inspect(*state, NULL, NULL), "callback is NULL");
}

TEST(a_counter_that_this_version_lacks_reads_zero)
{
    struct {
        roundel_counters known;
        uint64_t later;
    } newer = {.later = UINT64_MAX};

    assert_invalid(roundel_read_counters(*state, &newer.known), "sizeof(roundel_counters)");
    assert_int_equal(roundel_barrier(*state, NULL), ROUNDEL_OK);
    newer.known.struct_size = sizeof newer;
    assert_int_equal(roundel_read_counters(*state, &newer.known), ROUNDEL_OK);
    assert_true(newer.known.operations > 0);
    assert_int_equal(newer.later, 0);
}

TEST(a_newer_struct_works_until_it_uses_a_newer_field)
{
    struct {
        roundel_op op;
        int64_t later;
    } newer = {valid(), 0};

    newer.op.struct_size = sizeof newer;
    assert_int_equal(roundel_execute(*state, &newer.op), ROUNDEL_OK);
    newer.later = 1;
    assert_int_equal(roundel_execute(*state, &newer.op), ROUNDEL_ERROR_INVALID);
    assert_contains(roundel_last_error(), "upgrade the library");
}

static void assert_init_refused(roundel_config config, const char *option, const char *words)
{
    const char *options[] = {option, NULL};
    roundel_group *group = (roundel_group *)data;

    config.struct_size = sizeof config;
    config.options = options;
    assert_int_equal(roundel_init(&config, &group), ROUNDEL_ERROR_INVALID);
    assert_contains(roundel_last_error(), words);
    assert_null(group);
}

static int refuse_to_set(const char *key, const char *value, void *user)
{
    (void)key;
    (void)value;
    (void)user;
    return -1;
}

TEST(a_bad_config_or_option_is_named)
{
    roundel_config alone = {.size = 1};
    roundel_group *group;

    assert_invalid(roundel_init(&alone, &group), "sizeof(roundel_config)");
    assert_init_refused((roundel_config){.size = 2, .store_set = refuse_to_set}, NULL,
                        "go together");
    assert_init_refused((roundel_config){.rank = 3, .size = 3}, NULL, "config.rank is 3");
    assert_init_refused((roundel_config){.size = -1}, NULL, "config.size is -1");
    assert_init_refused((roundel_config){.size = 2, .master_port = 70000}, NULL, "master_port");
    assert_init_refused(alone, "ROUNDEL_TRANSPORT=pigeon",
                        "ROUNDEL_TRANSPORT=\"pigeon\": expected a module's path");
    assert_init_refused(alone, "ROUNDEL_FUSION_THRESHOLD=-4", "expected a size");
    assert_init_refused(alone, "ROUNDEL_TIMEOUT=0", "expected a time above zero");
    assert_init_refused(alone, "ROUNDEL_SPEED=11", "\"ROUNDEL_SPEED\" is not");
    assert_init_refused(alone, "ROUNDEL_SECRET=short", "ROUNDEL_SECRET=(hidden): expected from 16");
}

static void note_option(const char *topic, const char *name, const char *value, const char *note,
                        void *user)
{
    (void)topic;
    (void)note;
    *(int *)user += strcmp(name, "ROUNDEL_ALGORITHM") == 0 && strcmp(value, "ring") == 0;
    *(int *)user += strcmp(name, "ROUNDEL_FUSION_THRESHOLD") == 0 && strcmp(value, "2097152") == 0;
}

TEST(options_allow_any_case_and_spacing)
{
    int found = 0;

    assert_int_equal(roundel_inspect(*state, note_option, &found), ROUNDEL_OK);
    assert_int_equal(found, 2);
}

static int join(void **state)
{
    const char *options[] = {"roundel_algorithm = Ring\r", "ROUNDEL_FUSION_THRESHOLD=2 mb", NULL};
    roundel_config config = {.struct_size = sizeof config, .size = 1, .options = options};

    return (int)roundel_init(&config, (roundel_group **)state);
}

static int leave(void **state)
{
    return (int)roundel_shutdown(*state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_field_is_named_with_its_tensor),
        cmocka_unit_test(a_field_that_does_not_suit_the_collective_is_named),
        cmocka_unit_test(a_missing_or_misplaced_output_is_named),
        cmocka_unit_test(a_group_is_refused_for_any_one_item),
        cmocka_unit_test(the_largest_group_completes),
        cmocka_unit_test(a_bad_process_set_is_named),
        cmocka_unit_test(null_handles_are_refused),
        cmocka_unit_test(a_counter_that_this_version_lacks_reads_zero),
        cmocka_unit_test(a_newer_struct_works_until_it_uses_a_newer_field),
        cmocka_unit_test(a_bad_config_or_option_is_named),
        cmocka_unit_test(options_allow_any_case_and_spacing),
    };

    return cmocka_run_group_tests(tests, join, leave);
}
