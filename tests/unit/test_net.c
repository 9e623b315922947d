/* The acceptor, the dialer and the record stream, over loopback. */
#include "unit.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "acceptor.h"
#include "blocking.h"
#include "clock.h"
#include "descriptor.h"
#include "dialer.h"
#include "macros.h"
#include "message_stream.h"
#include "reference.h"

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
    while (wait_for_socket(in.stream.socket, POLLIN, deadline) && message_stream_fill(&in))
        assert_false(message_stream_next(&in, &record));
    assert_int_equal(errno, ECONNRESET);
    message_stream_close(&in);
    server_close(&callee);
}

/* Keys */

/* `pairs` are the lasting ones of the caller and the callee, or NULL. Returns the caller's keys. */
static session_keys shake_hands(const key_pair *pairs, claims own)
{
    handshake ends[] = {handshake_make(CALLER, &key, 0, own),
                        handshake_make(CALLEE, &key, 0, (claims){0})};
    session_keys keys[2];
    int sockets[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), 0);
    for (int i = 0; i < 2; i++) {
        ends[i].lasting_pair = pairs != NULL ? &pairs[i] : NULL;
        assert_true(handshake_begin(&ends[i], sockets[i]));
    }
    assert_int_equal(handshake_advance(&ends[CALLER], sockets[CALLER]), HANDSHAKE_PENDING);
    assert_int_equal(handshake_advance(&ends[CALLEE], sockets[CALLEE]), HANDSHAKE_PROVEN);
    assert_true(handshake_answer(&ends[CALLEE], sockets[CALLEE], (claims){0}));
    assert_int_equal(handshake_advance(&ends[CALLER], sockets[CALLER]), HANDSHAKE_PROVEN);
    for (int i = 0; i < 2; i++) {
        assert_true(handshake_derive_keys(&ends[i], &keys[i]));
        assert_int_equal(close(sockets[i]), 0);
    }
    assert_true(key_equals(&keys[CALLER].sending, &keys[CALLEE].receiving));
    assert_true(key_equals(&keys[CALLER].receiving, &keys[CALLEE].sending));
    return keys[CALLER];
}

static void assert_share_no_key(session_keys one, session_keys other)
{
    job_key all[] = {key, one.sending, one.receiving, other.sending, other.receiving};

    for (size_t i = 0; i < COUNT_OF(all); i++) {
        for (size_t j = 0; j < i; j++)
            assert_false(key_equals(&all[i], &all[j]));
    }
}

TEST(each_handshake_and_each_direction_has_its_own_key)
{
    assert_share_no_key(shake_hands(NULL, (claims){5, 6, {0}}),
                        shake_hands(NULL, (claims){5, 6, {0}}));
}

TEST(lasting_pairs_give_the_same_keys_only_for_the_same_rank_and_detail)
{
    key_pair pairs[2];

    assert_true(key_pair_make(&pairs[0]) && key_pair_make(&pairs[1]));

    session_keys first = shake_hands(pairs, (claims){5, 6, {0}});
    session_keys again = shake_hands(pairs, (claims){5, 6, {1, 2}});
    assert_memory_equal(&first, &again, sizeof first);
    assert_share_no_key(first, shake_hands(pairs, (claims){4, 6, {0}}));
    assert_share_no_key(first, shake_hands(pairs, (claims){5, 7, {0}}));
}

/* Resuming */

enum {
    TRANSFER_BYTES = 6 << 20,
    /* Far less than a transfer, so that a reset finds bytes that the peer has not got. */
    SOCKET_BYTES = 128 << 10
};

/* One end of a connection. End i sends the text from byte i on. */
typedef struct party {
    net_stream stream;
    size_t written;
    size_t heard;
} party;

typedef struct transfer {
    server callee;
    party ends[2];
    uint64_t seed;
    double deadline;
} transfer;

static unsigned char transfer_text[TRANSFER_BYTES + sizeof(uint64_t)];

static void connect_anew(transfer *self, net_stream fresh[2])
{
    dialer caller;

    assert_int_equal(dial(&self->callee, &caller, &key, CALLEE_NUMBER), HANDSHAKE_PROVEN);
    fresh[0] = net_stream_take(&caller.stream);
    fresh[1] = net_stream_take(&self->callee.stream);
    for (int i = 0; i < 4; i++)
        assert_int_equal(setsockopt(fresh[i / 2].socket, SOL_SOCKET, i % 2 ? SO_SNDBUF : SO_RCVBUF,
                                    &(int){SOCKET_BYTES}, sizeof(int)),
                         0);
}

static void transfer_open(transfer *self, bool is_sealed)
{
    net_stream fresh[2];

    *self = (transfer){.deadline = clock_now() + limit_seconds};
    for (size_t i = 0; i < sizeof transfer_text; i += sizeof(uint64_t))
        memcpy(transfer_text + i, &(uint64_t){random_next(&self->seed)}, sizeof(uint64_t));
    server_open(&self->callee);
    connect_anew(self, fresh);
    for (int i = 0; i < 2; i++) {
        self->ends[i].stream = fresh[i];
        assert_true(net_stream_make_resumable(&self->ends[i].stream, is_sealed, NULL));
    }
}

static void transfer_close(transfer *self)
{
    for (int i = 0; i < 2; i++)
        net_stream_close(&self->ends[i].stream);
    server_close(&self->callee);
}

static ssize_t write_some(transfer *self, int end)
{
    party *own = &self->ends[end];
    size_t most = 2 + random_next(&self->seed) % (3 * (size_t)RECORD_PAYLOAD_BYTES);
    size_t bytes = MIN(most, TRANSFER_BYTES - own->written);
    unsigned char *from = transfer_text + end + own->written;
    struct iovec parts[] = {{from, bytes / 3}, {from + bytes / 3, bytes - bytes / 3}};

    assert_true(clock_now() < self->deadline);
    if (bytes == 0)
        return net_stream_flush(&own->stream) ? 0 : -1;

    ssize_t taken = net_stream_write(&own->stream, parts, 2);
    own->written += (size_t)MAX(taken, 0);
    return taken;
}

static ssize_t read_some(transfer *self, int end)
{
    static unsigned char heard[2 * RECORD_PAYLOAD_BYTES];
    party *own = &self->ends[end];
    struct iovec room = {heard, 1 + random_next(&self->seed) % sizeof heard};
    ssize_t got = net_stream_read(&own->stream, &room, 1);

    assert_true(clock_now() < self->deadline);
    if (got > 0) {
        assert_in_range(got, 1, self->ends[!end].written - own->heard);
        assert_true(memcmp(heard, transfer_text + !end + own->heard, (size_t)got) == 0);
        own->heard += (size_t)got;
    }
    return got;
}

static void transfer_until(transfer *self, size_t heard)
{
    while (self->ends[0].heard < heard || self->ends[1].heard < heard) {
        for (int end = 0; end < 2; end++)
            assert_true(write_some(self, end) >= 0 && read_some(self, end) >= 0);
    }
}

/* Suspending closes the socket with SO_LINGER 0, which is a reset for the other end. */
static void reset_from(transfer *self, int end)
{
    net_stream *other = &self->ends[!end].stream;

    assert_true(net_stream_suspend(&self->ends[end].stream));
    assert_true(wait_for_socket(other->socket, POLLRDHUP, self->deadline));
    assert_int_equal(write_some(self, !end) < 0 ? errno : other->error, ECONNRESET);
    assert_false(other->has_ended);
    assert_true(net_stream_suspend(other));
}

static uint64_t count_lost(const transfer *self, int sender)
{
    return session_outgoing(self->ends[sender].stream.session)->sent -
           session_received(self->ends[!sender].stream.session);
}

static void resume_both(transfer *self)
{
    net_stream fresh[2];

    connect_anew(self, fresh);
    for (int i = 0; i < 2; i++) {
        uint64_t received = session_received(self->ends[!i].stream.session);

        assert_true(net_stream_resume(&self->ends[i].stream, &fresh[i], received));
        net_stream_close(&fresh[i]);
    }
}

/* The end that resets has bytes in its kernel that the other has no room for. It has read all that
 * is on its way to it, since a kernel that is still connected would go on acknowledging. */
static void transfer_through_resets(bool is_sealed)
{
    uint64_t lost = 0;
    transfer self;

    transfer_open(&self, is_sealed);
    for (int round = 0; round < 4; round++) {
        int end = round % 2;

        transfer_until(&self, (size_t)round * TRANSFER_BYTES / 5);
        while (!net_stream_is_delivered(&self.ends[!end].stream))
            assert_true(net_stream_flush(&self.ends[!end].stream) && read_some(&self, end) >= 0);
        while (write_some(&self, end) > 0) {
        }
        reset_from(&self, end);
        lost += count_lost(&self, end);
        while (round >= 2 && net_stream_has_buffered(&self.ends[!end].stream))
            assert_true(read_some(&self, !end) > 0);
        resume_both(&self);
    }
    transfer_until(&self, TRANSFER_BYTES);
    assert_true(lost > 0);
    transfer_close(&self);
}

TEST(a_sealed_stream_resumes_where_a_reset_stopped_it)
{
    transfer_through_resets(true);
}

TEST(a_clear_stream_resumes_where_a_reset_stopped_it)
{
    transfer_through_resets(false);
}

TEST(a_stream_does_not_resume_from_bytes_that_it_has_released_or_never_sent)
{
    for (int is_sealed = 0; is_sealed < 2; is_sealed++) {
        net_stream fresh[2];
        transfer self;

        transfer_open(&self, is_sealed);
        transfer_until(&self, TRANSFER_BYTES / 2);
        reset_from(&self, 1);
        connect_anew(&self, fresh);

        net_stream *tested = &self.ends[0].stream;
        uint64_t wrong[] = {0, session_outgoing(tested->session)->sent + 1};
        for (int i = 0; i < 2; i++) {
            assert_false(net_stream_resume(tested, &fresh[0], wrong[i]));
            assert_true(net_stream_is_open(&fresh[0]) && !net_stream_is_open(tested));
        }
        net_stream_close(&fresh[0]);
        net_stream_close(&fresh[1]);
        transfer_close(&self);
    }
}

static void limit_send_buffer(const net_stream *stream, int bytes)
{
    assert_int_equal(setsockopt(stream->socket, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes), 0);
}

TEST(a_write_takes_a_whole_stripe_though_the_kernel_has_less_room)
{
    enum {
        STRIPE_BYTES = 256 << 10
    };

    for (int is_sealed = 0; is_sealed < 2; is_sealed++) {
        struct iovec stripe = {transfer_text, STRIPE_BYTES};
        transfer self;

        transfer_open(&self, is_sealed);
        limit_send_buffer(&self.ends[0].stream, SOCKET_BYTES / 16);
        assert_int_equal(net_stream_write(&self.ends[0].stream, &stripe, 1), STRIPE_BYTES);
        assert_true(net_stream_unsent(&self.ends[0].stream) > 0);
        limit_send_buffer(&self.ends[0].stream, SOCKET_BYTES);
        self.ends[0].written = STRIPE_BYTES;
        transfer_until(&self, TRANSFER_BYTES);
        transfer_close(&self);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_ends_learn_what_the_other_claims),
        cmocka_unit_test(another_key_or_another_callee_is_refused_at_both_ends),
        cmocka_unit_test(a_port_that_nobody_listens_on_is_refused),
        cmocka_unit_test(silent_callers_push_out_the_oldest_and_hold_up_nobody),
        cmocka_unit_test(records_of_any_size_arrive_whole_and_in_order_before_the_end),
        cmocka_unit_test(each_handshake_and_each_direction_has_its_own_key),
        cmocka_unit_test(lasting_pairs_give_the_same_keys_only_for_the_same_rank_and_detail),
        cmocka_unit_test(a_sealed_stream_resumes_where_a_reset_stopped_it),
        cmocka_unit_test(a_clear_stream_resumes_where_a_reset_stopped_it),
        cmocka_unit_test(a_stream_does_not_resume_from_bytes_that_it_has_released_or_never_sent),
        cmocka_unit_test(a_write_takes_a_whole_stripe_though_the_kernel_has_less_room),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
