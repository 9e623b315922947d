/* The plugin table, in a job of one. */
#include <pthread.h>
#include <roundel/plugin.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "unit.h"

static const roundel_runtime *runtime;

static const roundel_op barrier = {.struct_size = sizeof barrier, .collective = ROUNDEL_BARRIER};

static roundel_status run_barrier(double seconds)
{
    roundel_request *request;
    roundel_status status = runtime->submit(NULL, &barrier, 1, &request, seconds);

    return status == ROUNDEL_OK ? runtime->wait(request) : status;
}

TEST(another_version_is_refused)
{
    assert_null(roundel_plugin_connect(ROUNDEL_PLUGIN_ABI + 1));
    assert_contains(roundel_last_error(), "plugin ABI 2");
    assert_int_equal(runtime->struct_size, sizeof *runtime);
}

TEST(nothing_runs_before_init_or_after_shutdown)
{
    roundel_place place = {.struct_size = sizeof place};
    int id;

    for (int round = 0; round < 2; round++) {
        assert_int_equal(run_barrier(0), ROUNDEL_ERROR_NOT_STARTED);
        assert_int_equal(runtime->place(0, &place), ROUNDEL_ERROR_NOT_STARTED);
        assert_int_equal(runtime->add_process_set((int[]){0}, 1, &id), ROUNDEL_ERROR_NOT_STARTED);
        assert_int_equal(runtime->check(NULL), ROUNDEL_ERROR_NOT_STARTED);
        assert_contains(roundel_last_error(), "call init() first");
        assert_int_equal(runtime->shutdown(), ROUNDEL_OK);

        assert_int_equal(runtime->init(NULL), ROUNDEL_OK);
        assert_int_equal(run_barrier(round), ROUNDEL_OK);
        assert_int_equal(runtime->check(NULL), ROUNDEL_OK);
        assert_int_equal(runtime->shutdown(), ROUNDEL_OK);
    }
}

TEST(a_second_init_joins_the_same_group)
{
    roundel_place place = {.struct_size = sizeof place};
    int id;

    assert_int_equal(runtime->init(NULL), ROUNDEL_OK);
    assert_int_equal(runtime->add_process_set((int[]){0}, 1, &id), ROUNDEL_OK);
    assert_int_equal(runtime->init(NULL), ROUNDEL_OK);
    assert_int_equal(runtime->place(id, &place), ROUNDEL_OK);
    assert_int_equal(place.set_size, 1);

    assert_int_equal(runtime->remove_process_set(id), ROUNDEL_OK);
    assert_int_equal(runtime->place(id, &place), ROUNDEL_ERROR_INVALID);
    assert_int_equal(runtime->place(0, &(roundel_place){0}), ROUNDEL_ERROR_INVALID);
    assert_int_equal(runtime->shutdown(), ROUNDEL_OK);
}

static void call_from_a_callback(roundel_status status, const char *message, void *refusals)
{
    (void)status, (void)message;
    *(int *)refusals = (runtime->init(NULL) == ROUNDEL_ERROR_INVALID) +
                       (runtime->recover() == ROUNDEL_ERROR_INVALID) +
                       (runtime->shutdown() == ROUNDEL_ERROR_INVALID);
}

TEST(a_callback_can_neither_start_nor_end_the_group)
{
    roundel_op op = barrier;
    roundel_request *request;
    int refusals = 0;

    op.callback = call_from_a_callback;
    op.user = &refusals;
    assert_int_equal(runtime->init(NULL), ROUNDEL_OK);
    assert_int_equal(runtime->submit(NULL, &op, 1, &request, 0), ROUNDEL_OK);
    assert_int_equal(runtime->wait(request), ROUNDEL_OK);
    assert_int_equal(refusals, 3);
    assert_int_equal(runtime->shutdown(), ROUNDEL_OK);
}

TEST(a_span_that_begins_without_a_group_is_not_under_way)
{
    roundel_span span = {.internal = {UINT64_MAX, UINT64_MAX}};

    runtime->begin_span(NULL, &span);
    assert_true(span.internal[0] == 0 && span.internal[1] == 0);
}

static atomic_bool stopping;
static atomic_int successes;
static atomic_int surprises;

static void *keep_submitting(void *seconds)
{
    while (!stopping) {
        roundel_status status = run_barrier(*(double *)seconds);

        successes += status == ROUNDEL_OK;
        surprises += status != ROUNDEL_OK && status != ROUNDEL_ERROR_SHUTDOWN &&
                     status != ROUNDEL_ERROR_NOT_STARTED;
    }
    return NULL;
}

TEST(threads_may_submit_while_the_group_comes_and_goes)
{
    double seconds[] = {0, 1};
    pthread_t threads[2];

    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, keep_submitting, &seconds[i]), 0);
    for (int round = 0; round < 100; round++) {
        int before = successes;

        assert_int_equal(runtime->init(NULL), ROUNDEL_OK);
        while (successes == before && surprises == 0)
            sched_yield();
        assert_int_equal(runtime->shutdown(), ROUNDEL_OK);
    }
    stopping = true;
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(surprises, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_version_is_refused),
        cmocka_unit_test(nothing_runs_before_init_or_after_shutdown),
        cmocka_unit_test(a_second_init_joins_the_same_group),
        cmocka_unit_test(a_callback_can_neither_start_nor_end_the_group),
        cmocka_unit_test(a_span_that_begins_without_a_group_is_not_under_way),
        cmocka_unit_test(threads_may_submit_while_the_group_comes_and_goes),
    };

    runtime = roundel_plugin_connect(ROUNDEL_PLUGIN_ABI);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
