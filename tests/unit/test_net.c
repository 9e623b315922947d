/* The acceptor, the dialer and the record stream, over loopback. */
#include "unit.h"

#include <errno.h>
#include <poll.h>

#include "acceptor.h"
#include "blocking.h"
#include "clock.h"
#include "descriptor.h"
#include "dialer.h"
#include "message_stream.h"

enum {
    CALLEE_NUMBER = 3,
    /* More than the acceptor keeps pending. */
    FLOOD = 300
};

static const double limit_seconds = 60;
static const job_key key = {{1, 2, 3}};

typedef struct server {
    acceptor *acceptor;
    endpoint address;
    int outcomes;
    handshake_result result;
    claims claimed;
    net_stream stream;
} server;

static void on_incoming(void *user, incoming *caller)
{
    server *self = user;

    self->outcomes++;
    self->result = caller->result;
    if (caller->result != HANDSHAKE_PROVEN)
        return;
    self->claimed = incoming_claims(caller);
    assert_true(incoming_answer(caller, (claims){7, 8, {0}}));
    self->stream = net_stream_take(&caller->stream);
}

static void server_open(server *self)
{
    *self = (server){.address = endpoint_loopback(), .stream = NET_STREAM_CLOSED};
    self->acceptor = acceptor_new(&(acceptor_config){&key, CALLEE_NUMBER, 1, on_incoming, self});
    assert_non_null(self->acceptor);
    assert_true(
        acceptor_listen(self->acceptor, endpoint_listen_within(&self->address, (port_range){0})));
}

static void server_close(server *self)
{
    net_stream_close(&self->stream);
    acceptor_free(self->acceptor);
}

static void serve_once(const server *self)
{
    assert_true(
        wait_for_socket(acceptor_descriptor(self->acceptor), POLLIN, clock_now() + limit_seconds));
    assert_true(acceptor_serve(self->acceptor));
}

/* Both ends take turns on this thread. */
static handshake_result dial(server *to, dialer *caller, const job_key *own_key, int callee)
{
    handshake_result result = HANDSHAKE_PENDING;
    double deadline = clock_now() + limit_seconds;

    assert_true(dialer_start(caller, &to->address, own_key, callee, (claims){5, 6, {0}}));
    while (result == HANDSHAKE_PENDING && clock_now() < deadline) {
        assert_true(acceptor_serve(to->acceptor));
        result = dialer_advance(caller);
    }
    return result;
}

TEST(both_ends_learn_what_the_other_claims)
{
    server callee;
    dialer caller;

    server_open(&callee);
    assert_int_equal(dial(&callee, &caller, &key, CALLEE_NUMBER), HANDSHAKE_PROVEN);
    assert_memory_equal(&callee.claimed, (&(claims){5, 6, {0}}), sizeof(claims));
    assert_memory_equal(&caller.handshake.heard.claims, (&(claims){7, 8, {0}}), sizeof(claims));
    net_stream_close(&caller.stream);
    server_close(&callee);
}

TEST(another_key_or_another_callee_is_refused_at_both_ends)
{
    static const job_key other_key = {{1, 2, 4}};
    const job_key *keys[] = {&other_key, &key};
    server callee;
    dialer caller;

    server_open(&callee);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(dial(&callee, &caller, keys[i], CALLEE_NUMBER + i), HANDSHAKE_OTHER_KEY);
        assert_int_equal(callee.outcomes, i + 1);
        assert_int_equal(callee.result, HANDSHAKE_OTHER_KEY);
        net_stream_close(&caller.stream);
    }
    server_close(&callee);
}

TEST(a_port_that_nobody_listens_on_is_refused)
{
    server callee;
    dialer caller;

    server_open(&callee);
    server_close(&callee);
    if (dialer_start(&caller, &callee.address, &key, 0, (claims){0}))
        assert_int_equal(dialer_finish(&caller, limit_seconds, limit_seconds), HANDSHAKE_BROKEN);
    assert_int_equal(errno, ECONNREFUSED);
    net_stream_close(&caller.stream);
}

TEST(silent_callers_push_out_the_oldest_and_hold_up_nobody)
{
    double deadline = clock_now() + limit_seconds;
    int silent[FLOOD];
    server callee;
    dialer caller;
    greeting heard;

    server_open(&callee);
    for (int i = 0; i < FLOOD; i++) {
        silent[i] = endpoint_dial(&callee.address);
        serve_once(&callee);
    }
    assert_int_equal(dial(&callee, &caller, &key, CALLEE_NUMBER), HANDSHAKE_PROVEN);

    assert_true(receive_all(silent[0], &heard, sizeof heard, deadline));
    assert_false(receive_all(silent[0], &heard, 1, deadline));
    assert_int_equal(errno, ECONNRESET);
    assert_true(receive_all(silent[FLOOD - 1], &heard, sizeof heard, deadline));
    assert_false(wait_for_socket(silent[FLOOD - 1], POLLIN, 0));

    for (int i = 0; i < FLOOD; i++)
        descriptor_close(&silent[i]);
    net_stream_close(&caller.stream);
    server_close(&callee);
}

TEST(records_of_any_size_arrive_whole_and_in_order_before_the_end)
{
    static const size_t sizes[] = {0, 1, 4095, 4096, 70000, 9 << 20, 3};
    static unsigned char bytes[(9 << 20) + 8];
    const size_t count = sizeof sizes / sizeof *sizes;
    double deadline = clock_now() + limit_seconds;
    server callee;
    dialer caller;
    reader record;

    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)(i * 131 + (i >> 9));
    server_open(&callee);
    assert_int_equal(dial(&callee, &caller, &key, CALLEE_NUMBER), HANDSHAKE_PROVEN);

    message_stream out = message_stream_over(net_stream_take(&caller.stream));
    message_stream in = message_stream_over(net_stream_take(&callee.stream));
    for (size_t i = 0; i < count; i++) {
        size_t half = sizes[i] / 2;
        blob parts[] = {{bytes + i, half}, {bytes + i + half, sizes[i] - half}};

        assert_true(message_stream_queue(&out, parts, 2));
    }
    for (size_t i = 0; i < count; i++) {
        while (!message_stream_next(&in, &record))
            assert_true(message_stream_flush(&out) && message_stream_fill(&in) &&
                        clock_now() < deadline);

        blob got = get_rest(&record);
        assert_int_equal(got.length, sizes[i]);
        assert_memory_equal(got.data, bytes + i, sizes[i]);
    }
    message_stream_close(&out);
    assert_false(message_stream_receive(&in, &record, deadline));
    assert_int_equal(errno, ECONNRESET);
    message_stream_close(&in);
    server_close(&callee);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_ends_learn_what_the_other_claims),
        cmocka_unit_test(another_key_or_another_callee_is_refused_at_both_ends),
        cmocka_unit_test(a_port_that_nobody_listens_on_is_refused),
        cmocka_unit_test(silent_callers_push_out_the_oldest_and_hold_up_nobody),
        cmocka_unit_test(records_of_any_size_arrive_whole_and_in_order_before_the_end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
