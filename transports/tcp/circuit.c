#include "circuit.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "clock.h"
#include "dialer.h"
#include "macros.h"

enum {
    /* A peer drops a call that is slow to prove itself, or that a flood pushes out. */
    MAX_REDIALS = 8,
    KEEPALIVES_PER_TIMEOUT = 4,
    /* As much as a sender's buffer holds by default. */
    DISTANT_WINDOW_BYTES = 4 << 20
};

/* A firewall's refusal is that of a host whose process has died, which is due within a second. */
static const double longest_refusal_seconds = 0.75;
static const double redial_seconds = 0.02;
/* It allows for a lost SYN. */
static const double shortest_dial_seconds = 2;

typedef enum ending {
    /* `error` says it all. */
    BY_ERROR,
    BY_UNREACHABLE_HOST,
    BY_REFUSALS,
    BY_SILENCE,
    BY_LOST_BYTES
} ending;

/* This rank's call. */
typedef struct dial {
    dialer dialer;
    watcher *watcher;
    double started;
} dial;

struct circuit {
    circuit_context *context;
    circuit_peer *peer;
    int number;
    int *unflushed;

    /* NULL until it has been opened. */
    connection *connection;
    int64_t generation;
    int64_t calls;
    dial *dial;
    /* A lower rank's call, which carries nothing. */
    net_stream held;
    /* Since when it has been reset or refused, and when it dials again; or else INFINITY. */
    double failing_since;
    double redial_at;
    int redials;

    /* The errno that ended it, or 0. */
    int error;
    ending ending;
};

static bool is_open(const circuit *self)
{
    return self->connection != NULL && !connection_is_suspended(self->connection);
}

static bool is_higher(const circuit *self)
{
    return self->context->rank > self->peer->rank;
}

static bool may_reconnect(const circuit *self)
{
    return self->peer->is_far && self->context->may_reconnect && !self->peer->has_ended;
}

static int64_t count_received(const circuit *self)
{
    return self->connection != NULL ? (int64_t)connection_received(self->connection) : 0;
}

static void limit_silence(const net_stream *stream, double seconds)
{
    int milliseconds = (int)MIN(seconds * 1e3, INT_MAX);

    (void)setsockopt(stream->socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds,
                     sizeof milliseconds);
}

/* The peer's kernel answers these, so they show a path that is cut and never mistake a slow rank.
 * The kernel itself gives up only well after circuit_check_path() or the heartbeats have. */
static void enable_keepalive(const circuit *self, const net_stream *stream)
{
    endpoint_keep_alive(stream->socket, self->context->timeout / KEEPALIVES_PER_TIMEOUT);
}

/* The kernel widens a window only as fast as it sees bytes being read, which over distance takes
 * seconds. SO_RCVBUF is capped far lower, but asking to be woken for this much widens it at once.
 */
static void widen_window(const circuit *self, const net_stream *stream)
{
    int bytes[] = {DISTANT_WINDOW_BYTES, 1};

    for (size_t i = 0; self->context->is_distant && self->number != 0 && i < COUNT_OF(bytes); i++)
        (void)setsockopt(stream->socket, SOL_SOCKET, SO_RCVLOWAT, &bytes[i], sizeof *bytes);
}

/* Ending */

/* Returns the dial's stream, which is closed if there was none. */
static net_stream end_dial(circuit *self)
{
    net_stream stream = NET_STREAM_CLOSED;

    if (self->dial != NULL) {
        watcher_close(self->dial->watcher);
        stream = self->dial->dialer.stream;
    }
    free(self->dial);
    self->dial = NULL;
    return stream;
}

/* The peer may have answered it already. */
static void cancel_dial(circuit *self)
{
    net_stream stream = end_dial(self);

    net_stream_abort(&stream);
}

/* The connection stays, because what the peer sent can still be read. */
static void end(circuit *self, int error, ending ending)
{
    if (self->error != 0)
        return;
    self->error = error;
    self->ending = ending;
    self->redial_at = INFINITY;
    cancel_dial(self);
    if (self->connection != NULL)
        connection_stop_flushing(self->connection);
    poller_note_news(self->context->poller);
}

static void describe_end(const circuit *self, int code, roundel_fault *fault)
{
    static const char gone[] = "its process ended, or it left the group";
    endpoint_text place = endpoint_describe(&self->peer->address);

    errno = code;
    if (code == EBADMSG) {
        fault_set(fault, ROUNDEL_ERROR_PROTOCOL, NET_STREAM_ALTERED);
    } else if (self->ending == BY_SILENCE) {
        fault_set(
            fault, ROUNDEL_ERROR_TIMEOUT,
            "it is cut off from this rank: %s has answered nothing for %g s (ROUNDEL_TIMEOUT)",
            place.string, self->context->timeout);
    } else if (self->ending == BY_LOST_BYTES) {
        fault_set(fault, ROUNDEL_ERROR_PEER_LOST,
                  "the connection to %s was reset, and a proxy on the way has lost bytes that it "
                  "had acknowledged",
                  place.string);
    } else if (self->ending == BY_REFUSALS) {
        fault_set(fault, ROUNDEL_ERROR_PEER_LOST,
                  "%s, or else a firewall has reset every connection to %s for %g s", gone,
                  place.string, longest_refusal_seconds);
    } else if (code == ECONNRESET || code == EPIPE ||
               (code == ECONNREFUSED && (self->redials > 0 || self->connection != NULL))) {
        fault_set(fault, ROUNDEL_ERROR_PEER_LOST, gone);
    } else {
        fault_set_from_errno(fault, "the connection to %s failed", place.string);
        if (code != EMFILE && code != ENFILE && code != ENOMEM && code != ENOBUFS)
            fault->status = ROUNDEL_ERROR_PEER_LOST;
    }
}

static int64_t report(const circuit *self, int code, roundel_fault *fault)
{
    describe_end(self, code, fault);
    if (self->ending == BY_UNREACHABLE_HOST && fault->status == ROUNDEL_ERROR_PEER_LOST &&
        !self->context->is_on_loopback)
        fault_set(fault, fault->status,
                  "%s; if it is running, set ROUNDEL_IFACE to a network that all hosts share, or "
                  "ROUNDEL_PORTS to a range that their firewalls let through",
                  fault->message);
    return -1;
}

/* Opening */

static void on_reset(void *user);

static bool begin_session(circuit *self, net_stream *stream)
{
    const circuit_context *context = self->context;
    connection_config config = {context->poller, context->may_speculate, self->unflushed, on_reset,
                                self};

    if (!self->peer->is_far)
        net_stream_unseal(stream);
    else if (!net_stream_make_resumable(stream, context->encrypts, context->pool))
        return false;
    self->connection = connection_new(&config, net_stream_take(stream));
    return self->connection != NULL;
}

static void forget_failures(circuit *self)
{
    self->failing_since = self->redial_at = INFINITY;
    self->redials = 0;
}

static void attach(circuit *self, net_stream stream, int64_t generation, claims heard)
{
    /* The kernel applies this limit to a full window too, and data may wait long for its turn. */
    limit_silence(&stream, 0);
    widen_window(self, &stream);
    net_stream_close(&self->held);
    self->generation = generation;
    forget_failures(self);
    if (self->connection == NULL
            ? !begin_session(self, &stream)
            : !connection_resume(self->connection, &stream, (uint64_t)heard.extra[1]))
        end(self, errno, errno == EPROTO ? BY_LOST_BYTES : BY_ERROR);
    net_stream_close(&stream);
}

/* Dialling */

static void redial_after(circuit *self, double seconds)
{
    self->redial_at = clock_now() + seconds;
    poller_set_alarm(self->context->poller, self->redial_at);
}

static void fail_dial(circuit *self, int code)
{
    bool was_connected = self->dial != NULL && self->dial->dialer.is_connected;
    bool was_dropped = code == ECONNRESET || code == ECONNABORTED || code == EPIPE;
    bool may_be_firewall = may_reconnect(self) && (was_dropped || code == ECONNREFUSED);

    /* A call that the higher rank has held had got through, so this is a failure of its own. */
    if (was_connected && !is_higher(self) &&
        clock_now() > self->dial->started + longest_refusal_seconds)
        forget_failures(self);
    cancel_dial(self);
    self->failing_since = MIN(self->failing_since, clock_now());
    if (may_be_firewall && clock_now() < self->failing_since + longest_refusal_seconds)
        redial_after(self, redial_seconds);
    else if (was_connected && was_dropped && self->redials++ < MAX_REDIALS)
        redial_after(self, 0);
    else if (self->connection != NULL)
        end(self, code, may_be_firewall ? BY_REFUSALS : BY_ERROR);
    else
        end(self, code, was_connected ? BY_ERROR : BY_UNREACHABLE_HOST);
}

static void on_dial_ready(void *user, int events)
{
    circuit *self = user;
    dialer *dialer = &self->dial->dialer;
    handshake_result result = dialer_advance(dialer);
    claims heard = dialer->handshake.heard.claims;

    (void)events;
    poller_note_news(self->context->poller);
    if (result == HANDSHAKE_PENDING)
        watcher_set_events(self->dial->watcher, dialer->is_connected ? UV_READABLE : UV_WRITABLE);
    else if (result == HANDSHAKE_PROVEN && heard.rank == self->peer->rank &&
             heard.detail == self->number)
        attach(self, end_dial(self), self->calls, heard);
    else
        fail_dial(self, result == HANDSHAKE_BROKEN ? errno : EPROTO);
}

/* False means that errno says why. */
static bool start_dial(circuit *self)
{
    circuit_context *context = self->context;
    claims own = {context->rank,
                  self->number,
                  {is_higher(self) ? ++self->calls : self->generation, count_received(self)}};
    dial *dial = self->dial = calloc(1, sizeof *dial);

    if (dial == NULL)
        return false;
    dial->started = clock_now();
    while (
        !dialer_start(&dial->dialer, &self->peer->address, &context->key, self->peer->rank, own)) {
        if (errno != EMFILE || !acceptor_evict(context->acceptor))
            return false;
    }
    dial->dialer.handshake.lasting_pair = &context->pair;

    /* A whole host that is lost is for the heartbeats to report. */
    double limit = MAX(context->timeout, shortest_dial_seconds) * (self->number == 0 ? 2 : 1);
    enable_keepalive(self, &dial->dialer.stream);
    limit_silence(&dial->dialer.stream, limit);
    dial->watcher =
        watcher_new(context->poller, dial->dialer.stream.socket, UV_WRITABLE, on_dial_ready, self);
    return dial->watcher != NULL;
}

void circuit_open(circuit *self)
{
    if (!is_open(self) && self->dial == NULL && self->error == 0 && isinf(self->redial_at) &&
        !start_dial(self))
        fail_dial(self, errno);
}

void circuit_continue(circuit *self)
{
    if (self->connection != NULL && !is_open(self) && !may_reconnect(self))
        end(self, ECONNRESET, BY_ERROR);
    if (isinf(self->redial_at))
        return;
    if (clock_now() < self->redial_at) {
        poller_set_alarm(self->context->poller, self->redial_at);
        return;
    }
    self->redial_at = INFINITY;
    circuit_open(self);
}

/* Resets */

/* False if that has ended it. */
static bool suspend(circuit *self)
{
    poller_note_news(self->context->poller);
    if (!connection_suspend(self->connection))
        end(self, ENOMEM, BY_ERROR);
    return self->error == 0;
}

static void on_reset(void *user)
{
    circuit *self = user;

    if (!may_reconnect(self))
        end(self, ECONNRESET, BY_ERROR);
    if (!suspend(self))
        return;
    self->failing_since = clock_now();
    circuit_open(self);
}

/* Answering */

static void hold_call_of_lower(circuit *self, incoming *caller)
{
    int64_t generation = incoming_claims(caller).extra[0];

    if (is_open(self) && self->peer->is_far && generation == self->generation)
        on_reset(self);
    if (is_open(self) || self->error != 0)
        return;
    net_stream_close(&self->held);
    self->held = net_stream_take(&caller->stream);
}

static void answer_higher(circuit *self, incoming *caller)
{
    claims heard = incoming_claims(caller);

    if (self->error != 0 || heard.extra[0] <= self->generation)
        return;
    if (self->connection != NULL && (!self->peer->is_far || !suspend(self)))
        return;
    cancel_dial(self);
    enable_keepalive(self, &caller->stream);
    caller->handshake.lasting_pair = &self->context->pair;
    if (incoming_answer(
            caller,
            (claims){self->context->rank, self->number, {heard.extra[0], count_received(self)}}))
        attach(self, net_stream_take(&caller->stream), heard.extra[0], heard);
    else
        fail_dial(self, errno);
}

void circuit_answer(circuit *self, incoming *caller)
{
    if (is_higher(self))
        hold_call_of_lower(self, caller);
    else
        answer_higher(self, caller);
}

/* Reading and writing */

static int64_t await_opening(circuit *self, roundel_fault *fault)
{
    circuit_open(self);
    if (self->error != 0)
        return report(self, self->error, fault);
    if (self->context->acceptor_error != 0 && !is_higher(self))
        return report(self, self->context->acceptor_error, fault);
    return 0;
}

/* For a call that has failed with errno. True if the connection has been given up for a new one. */
static bool recover(circuit *self)
{
    int code = errno;

    if (code != EBADMSG && connection_was_reset(self->connection)) {
        on_reset(self);
        return true;
    }
    if (connection_has_ended(self->connection) && !self->peer->has_ended) {
        self->peer->has_ended = true;
        poller_set_alarm(self->context->poller, clock_now());
    }
    end(self, code, BY_ERROR);
    errno = code;
    return false;
}

int64_t circuit_write(circuit *self, const struct iovec *parts, int count, roundel_fault *fault)
{
    if (!is_open(self) || self->error != 0)
        return await_opening(self, fault);

    ssize_t sent = connection_write(self->connection, parts, count);
    if (sent < 0 || connection_was_reset(self->connection)) {
        if (!recover(self))
            return report(self, errno, fault);
    }
    return sent < 0 ? await_opening(self, fault) : sent;
}

int64_t circuit_read(circuit *self, const struct iovec *parts, int count, roundel_fault *fault)
{
    ssize_t got = self->connection != NULL ? connection_read(self->connection, parts, count) : 0;

    if (got < 0 && recover(self))
        got = connection_read(self->connection, parts, count);
    if (got != 0)
        return got > 0 ? got : report(self, errno, fault);
    return is_open(self) && self->ending != BY_SILENCE ? 0 : await_opening(self, fault);
}

/* Watching */

/* Control connections have their heartbeats. */
void circuit_check_path(circuit *self, double seconds_to_next_check)
{
    if (self->number != 0 && self->peer->is_far && self->error == 0 && is_open(self)) {
        double silence = connection_silence(self->connection);

        if (silence > 0 && silence + seconds_to_next_check >= self->context->timeout)
            end(self, ETIMEDOUT, BY_SILENCE);
    }
}

void circuit_abandon(circuit *self)
{
    end(self, ECONNABORTED, BY_ERROR);
}

bool circuit_is_delivering(circuit *self, bool data_too)
{
    return (self->number == 0 || (data_too && self->peer->is_far)) && self->connection != NULL &&
           self->error == 0 && connection_is_delivering(self->connection);
}

circuit *circuit_new(circuit_context *context, circuit_peer *peer, int number, int *unflushed)
{
    circuit *self = calloc(1, sizeof *self);

    if (self == NULL)
        return NULL;
    *self = (circuit){context,
                      peer,
                      number,
                      .held = NET_STREAM_CLOSED,
                      .failing_since = INFINITY,
                      .redial_at = INFINITY};
    self->unflushed = unflushed;
    return self;
}

void circuit_free(circuit *self)
{
    connection_close(self->connection);
    cancel_dial(self);
    net_stream_close(&self->held);
    free(self);
}
