/* Which operations share an event, with their times under control. */
#include <stdio.h>

#include "trace/op_tracer.h"

#include "unit.h"

static recorder own_recorder;
static op_tracer tracer;

/* A request for tensor `number` in a batch that starts after one second. */
static request tensor_at(int number, double microseconds)
{
    static char name[16];
    int length = snprintf(name, sizeof name, "t%d", number);

    return (request){
        .key = {.name = name, .length = (size_t)length},
        .signature.params = {.collective = ROUNDEL_ALLREDUCE, .dtype = ROUNDEL_FLOAT32},
        .count = 1 + number % 100,
        .history = {.submitted = 0.5 + microseconds * 1e-6, .started = 1}};
}

static void complete(request done)
{
    op_tracer_complete(&tracer, &done, 2);
}

static void complete_tensors(int first, int count, double microseconds)
{
    for (int i = 0; i < count; i++)
        complete(tensor_at(first + i, microseconds + i));
}

/* Ends the batch. The text has a "." for each operation, and each burst's ranges in brackets. */
static const char *take_events(void)
{
    static char words[2 * MAX_TENSOR_ID];
    id_range ranges[MAX_BURST_RANGES];
    text out = TEXT_IN(words);
    buffer events = {0};
    trace_event event;

    words[0] = '\0';
    op_tracer_end_batch(&tracer);
    recorder_take(&own_recorder, &events);
    for (reader in = reader_of((blob){events.data, events.end}); reader_has_more(&in);) {
        assert_true(get_event(&in, &event, ranges));
        assert_int_not_equal(event.kind, EVENT_LOSS);
        if (event.kind == EVENT_OPERATION)
            text_add(&out, ".");
        for (size_t i = 0; i < event.range_count; i++)
            text_add(&out, "%s%u-%u%s", i == 0 ? "[" : " ", ranges[i].first,
                     ranges[i].first + ranges[i].count - 1, i + 1 == event.range_count ? "]" : "");
    }
    buffer_free(&events);
    return words;
}

/* Tensor n then has the id n. */
static void begin(int tensors)
{
    own_recorder = (recorder)RECORDER_INIT;
    own_recorder.is_on = true;
    tracer = (op_tracer){.recorder = &own_recorder};
    complete_tensors(1, tensors, 0);
    assert_int_equal(strlen(take_events()), tensors);
}

TEST(a_pause_before_or_after_the_submits_ends_a_burst)
{
    begin(50);
    complete_tensors(1, 10, 1000);
    complete_tensors(11, 10, 1009 + 19);
    complete_tensors(21, 10, 1037 + 21);
    complete_tensors(31, 10, 1058 - 19);
    complete_tensors(41, 10, 0);
    assert_string_equal(take_events(), "[1-20][21-40][41-50]");
    recorder_free(&own_recorder);
}

TEST(another_batch_or_coming_last_ends_a_burst)
{
    begin(31);
    for (int i = 1; i <= 31; i++) {
        request done = tensor_at(i, i);

        done.history.came_last = i > 8;
        done.history.started += 0.5 * (i > 16);
        done.history.lane = i > 24;
        complete(done);
    }
    assert_string_equal(take_events(), "[1-8][9-16][17-24].......");
    recorder_free(&own_recorder);
}

TEST(a_failure_or_another_collective_has_its_own_event)
{
    begin(12);
    for (int i = 1; i <= 12; i++) {
        request done = tensor_at(i, i);

        done.status = i == 3 ? ROUNDEL_ERROR_INVALID : ROUNDEL_OK;
        done.signature.params.collective = i == 7 ? ROUNDEL_BROADCAST : ROUNDEL_ALLREDUCE;
        complete(done);
    }
    assert_string_equal(take_events(), "..[1-2 4-6 8-12]");
    recorder_free(&own_recorder);
}

TEST(tensors_out_of_order_fill_as_many_bursts_as_they_need)
{
    begin(MAX_BURST_RANGES + 8);
    for (int i = MAX_BURST_RANGES + 8; i >= 1; i--)
        complete(tensor_at(i, 0));
    assert_contains(take_events(), " 10-10 9-9][8-8 7-7 6-6 5-5 4-4 3-3 2-2 1-1]");
    recorder_free(&own_recorder);
}

TEST(tensors_beyond_the_table_keep_their_own_events)
{
    begin(MAX_TENSOR_ID + 3);
    complete_tensors(MAX_TENSOR_ID - 9, 13, 0);
    assert_string_equal(take_events(), "...[32759-32768]");
    recorder_free(&own_recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pause_before_or_after_the_submits_ends_a_burst),
        cmocka_unit_test(another_batch_or_coming_last_ends_a_burst),
        cmocka_unit_test(a_failure_or_another_collective_has_its_own_event),
        cmocka_unit_test(tensors_out_of_order_fill_as_many_bursts_as_they_need),
        cmocka_unit_test(tensors_beyond_the_table_keep_their_own_events),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
