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
    REFUSED("must be finite", op.prescale = NAN);
    REFUSED("bool cannot be averaged", op.dtype = ROUNDEL_BOOL, op.reduction = ROUNDEL_AVERAGE);
    REFUSED("root is 1, but the ranks are 0 to 0", op.collective = ROUNDEL_BROADCAST, op.root = 1);
    REFUSED("limit of 4096 bytes", op.name = long_name);
    REFUSED("dimensions is 33", op.shape = shape, op.dimensions = 33);
    REFUSED("shape is NULL", op.dimensions = 1);
    REFUSED("shape[2] is -1", op.shape = shape, op.dimensions = 3);
    REFUSED("count is 4, but the shape has 6", op.shape = shape, op.dimensions = 2);
    REFUSED("limit of 128 TiB", op.shape = vast, op.dimensions = 2);
    REFUSED("limit of 128 TiB", op.count = INT64_MAX);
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

TEST(a_bad_config_or_option_is_named)
{
    roundel_config alone = {.size = 1};

    assert_init_refused((roundel_config){.rank = 3, .size = 3}, NULL, "config.rank is 3");
    assert_init_refused((roundel_config){.size = -1}, NULL, "config.size is -1");
    assert_init_refused((roundel_config){.size = 2, .master_port = 70000}, NULL, "master_port");
    assert_init_refused(alone, "ROUNDEL_TRANSPORT=pigeon",
                        "ROUNDEL_TRANSPORT=\"pigeon\": expected one of auto, shm, tcp");
    assert_init_refused(alone, "ROUNDEL_FUSION_THRESHOLD=-4", "expected a size");
    assert_init_refused(alone, "ROUNDEL_TIMEOUT=0", "expected a time above zero");
    assert_init_refused(alone, "ROUNDEL_SPEED=11", "\"ROUNDEL_SPEED=11\" is not NAME=value");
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
        cmocka_unit_test(null_handles_are_refused),
        cmocka_unit_test(a_newer_struct_works_until_it_uses_a_newer_field),
        cmocka_unit_test(a_bad_config_or_option_is_named),
        cmocka_unit_test(options_allow_any_case_and_spacing),
    };

    return cmocka_run_group_tests(tests, join, leave);
}
