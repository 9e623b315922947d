#include "channels.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#include "acceptor.h"
#include "connection.h"
#include "descriptor.h"
#include "dialer.h"
#include "macros.h"

enum {
    /* A peer drops a call that is slow to prove itself, or that a flood pushes out. */
    MAX_REDIALS = 8,
    /* With more sockets than this to try, one question to libuv is quicker. */
    MAX_RANKS_TO_SPECULATE = 4,
    KEEPALIVE_PROBES = 3,
    LONGEST_KEEPALIVE_SECONDS = 32767
};

/* This rank's call. The claims of its handshake are a rank and a channel. */
typedef struct dial {
    dialer dialer;
    watcher *watcher;
    channels *owner;
    struct slot *slot;
} dial;

/* One channel to one peer. */
typedef struct slot {
    /* NULL unless the channel is open. */
    connection *connection;
    dial *dial;
    /* A lower rank's call, which carries nothing. */
    net_stream held;
    /* The errno that ended the channel, or 0. */
    int error;
    int redials;
    /* That error came before the peer's kernel had answered. */
    bool is_unreached;
} slot;

struct channels {
    int rank;
    int size;
    int per_peer;
    double timeout;
    job_key key;
    poller *poller;
    endpoint *endpoints;
    slot *slots;

    acceptor *acceptor;
    watcher *acceptor_watcher;
    /* The errno that stopped it accepting, or 0. */
    int acceptor_error;
};

static size_t slot_count(const channels *self)
{
    return (size_t)self->size * (size_t)self->per_peer;
}

static slot *slot_at(const channels *self, int peer, int channel)
{
    return &self->slots[(size_t)peer * (size_t)self->per_peer + (size_t)channel];
}

static int peer_of(const channels *self, const slot *slot)
{
    return (int)((slot - self->slots) / self->per_peer);
}

static int channel_of(const channels *self, const slot *slot)
{
    return (int)((slot - self->slots) % self->per_peer);
}

/* NULL if there is none. */
static slot *slot_named_by(const channels *self, claims heard)
{
    if (heard.rank < 0 || heard.rank >= self->size || heard.rank == self->rank ||
        heard.detail < 0 || heard.detail >= self->per_peer)
        return NULL;
    return slot_at(self, heard.rank, heard.detail);
}

static void set_tcp_option(const net_stream *stream, int option, int value)
{
    (void)setsockopt(stream->socket, IPPROTO_TCP, option, &value, sizeof value);
}

/* The peer's kernel answers these, so they find a path that is cut and never mistake a slow rank.
 * They take twice the timeout, since a whole host that is lost is for heartbeats to report. */
static void enable_keepalive(const channels *self, const net_stream *stream)
{
    double limit = 2 * self->timeout + KEEPALIVE_PROBES;
    int interval = (int)MIN(limit / (KEEPALIVE_PROBES + 1) + 1, LONGEST_KEEPALIVE_SECONDS);
    int on = 1;

    (void)setsockopt(stream->socket, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    set_tcp_option(stream, TCP_KEEPIDLE, interval);
    set_tcp_option(stream, TCP_KEEPINTVL, interval);
    set_tcp_option(stream, TCP_KEEPCNT, KEEPALIVE_PROBES);
    set_tcp_option(stream, TCP_USER_TIMEOUT, (int)MIN(limit * 1e3, INT_MAX));
}

static void open_channel(const channels *self, slot *slot, net_stream stream)
{
    /* The kernel applies this limit to a full window too, and data may wait long for its turn. */
    set_tcp_option(&stream, TCP_USER_TIMEOUT, 0);
    net_stream_close(&slot->held);
    slot->connection = connection_new(self->poller, stream, self->size <= MAX_RANKS_TO_SPECULATE);
    if (slot->connection == NULL)
        slot->error = errno;
}

/* Dialling */

/* Returns the dial's stream, which is closed if there was none. */
static net_stream end_dial(slot *slot)
{
    net_stream stream = NET_STREAM_CLOSED;

    if (slot->dial != NULL) {
        watcher_close(slot->dial->watcher);
        stream = slot->dial->dialer.stream;
    }
    free(slot->dial);
    slot->dial = NULL;
    return stream;
}

static void cancel_dial(slot *slot)
{
    net_stream stream = end_dial(slot);

    net_stream_close(&stream);
}

/* Without an error, the channel's next use dials again. */
static void fail_dial(slot *slot, int code)
{
    bool was_connected = slot->dial->dialer.is_connected;
    bool was_dropped = was_connected && (code == ECONNRESET || code == EPIPE);

    cancel_dial(slot);
    if (was_dropped && slot->redials++ < MAX_REDIALS)
        return;
    slot->error = code;
    slot->is_unreached = !was_connected;
}

static void on_dial_ready(void *user, int events)
{
    dial *dial = user;
    const channels *self = dial->owner;
    slot *slot = dial->slot;
    handshake_result result = dialer_advance(&dial->dialer);
    const struct slot *named = result == HANDSHAKE_PROVEN
                                   ? slot_named_by(self, dial->dialer.handshake.heard.claims)
                                   : NULL;

    (void)events;
    poller_note_news(self->poller);
    if (result == HANDSHAKE_PENDING)
        watcher_set_events(dial->watcher, dial->dialer.is_connected ? UV_READABLE : UV_WRITABLE);
    else if (named != NULL && named == slot)
        open_channel(self, slot, end_dial(slot));
    else
        fail_dial(slot, result == HANDSHAKE_BROKEN ? errno : EPROTO);
}

/* False means that errno says why. */
static bool start_dial(channels *self, slot *slot)
{
    int peer = peer_of(self, slot);
    claims own = {self->rank, channel_of(self, slot), 0};
    dial *dial = slot->dial = calloc(1, sizeof *dial);

    if (dial == NULL)
        return false;
    dial->owner = self;
    dial->slot = slot;
    while (!dialer_start(&dial->dialer, &self->endpoints[peer], &self->key, peer, own)) {
        if (errno != EMFILE || !acceptor_evict(self->acceptor))
            return false;
    }
    enable_keepalive(self, &dial->dialer.stream);
    dial->watcher =
        watcher_new(self->poller, dial->dialer.stream.socket, UV_WRITABLE, on_dial_ready, dial);
    return dial->watcher != NULL;
}

/* Accepting */

static void on_incoming(void *user, incoming *caller)
{
    channels *self = user;
    slot *slot =
        caller->result == HANDSHAKE_PROVEN ? slot_named_by(self, incoming_claims(caller)) : NULL;

    if (slot == NULL || slot->connection != NULL)
        return;
    if (peer_of(self, slot) < self->rank) {
        net_stream_close(&slot->held);
        slot->held = net_stream_take(&caller->stream);
        return;
    }
    if (slot->error != 0)
        return;

    cancel_dial(slot);
    enable_keepalive(self, &caller->stream);
    if (incoming_answer(caller, (claims){self->rank, channel_of(self, slot), 0}))
        open_channel(self, slot, net_stream_take(&caller->stream));
    else
        slot->error = errno;
}

static void on_acceptor_ready(void *user, int events)
{
    channels *self = user;

    (void)events;
    poller_note_news(self->poller);
    if (!acceptor_serve(self->acceptor)) {
        self->acceptor_error = errno;
        watcher_set_events(self->acceptor_watcher, 0);
    }
}

void channels_expire_callers(channels *self)
{
    (void)acceptor_expire(self->acceptor);
}

/* Reading and writing */

static int64_t report(const channels *self, const slot *slot, int code, roundel_fault *fault)
{
    endpoint_text place = endpoint_describe(&self->endpoints[peer_of(self, slot)]);
    bool own_shortage = code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOBUFS;

    if (code == ECONNRESET || code == EPIPE || (code == ECONNREFUSED && slot->redials > 0)) {
        fault_set(fault, ROUNDEL_ERROR_PEER_LOST, "its process ended, or it left the group");
        return -1;
    }
    errno = code;
    fault_set_from_errno(fault, "the connection to %s failed", place.string);
    if (!own_shortage)
        fault->status = ROUNDEL_ERROR_PEER_LOST;
    if (!own_shortage && slot->is_unreached && !endpoint_is_loopback(&self->endpoints[self->rank]))
        fault_set(fault, fault->status,
                  "%s; if it is running, set ROUNDEL_IFACE to a network that all hosts share, or "
                  "ROUNDEL_PORTS to a range that their firewalls let through",
                  fault->message);
    return -1;
}

/* The answer for a channel that is not open, which is dialled if nothing is under way. */
static int64_t await_opening(channels *self, slot *slot, roundel_fault *fault)
{
    if (slot->dial == NULL && slot->error == 0 && !start_dial(self, slot)) {
        slot->error = errno;
        cancel_dial(slot);
    }
    if (slot->error != 0)
        return report(self, slot, slot->error, fault);
    if (self->acceptor_error != 0 && peer_of(self, slot) > self->rank)
        return report(self, slot, self->acceptor_error, fault);
    return 0;
}

int64_t channels_write(channels *self, int peer, int channel, const struct iovec *parts, int count,
                       roundel_fault *fault)
{
    slot *slot = slot_at(self, peer, channel);

    if (slot->connection == NULL)
        return await_opening(self, slot, fault);

    /* After an error the connection stays, because what the peer sent can still be read. */
    ssize_t sent = connection_write(slot->connection, parts, count);
    return sent >= 0 ? sent : report(self, slot, errno, fault);
}

int64_t channels_read(channels *self, int peer, int channel, const struct iovec *parts, int count,
                      roundel_fault *fault)
{
    slot *slot = slot_at(self, peer, channel);

    if (slot->connection == NULL)
        return await_opening(self, slot, fault);

    ssize_t got = connection_read(slot->connection, parts, count);
    if (got >= 0)
        return got;
    slot->error = errno;
    connection_close(slot->connection);
    slot->connection = NULL;
    return report(self, slot, slot->error, fault);
}

/* Setting up and closing */

static bool start_accepting(channels *self, int listener)
{
    self->acceptor = acceptor_new(&(acceptor_config){.key = &self->key,
                                                     .callee = self->rank,
                                                     .expected = (int)slot_count(self),
                                                     .on_incoming = on_incoming,
                                                     .user = self});
    if (self->acceptor == NULL) {
        descriptor_close(&listener);
        return false;
    }
    if (!acceptor_listen(self->acceptor, listener))
        return false;
    self->acceptor_watcher = watcher_new(self->poller, acceptor_descriptor(self->acceptor),
                                         UV_READABLE, on_acceptor_ready, self);
    return self->acceptor_watcher != NULL;
}

channels *channels_new(const roundel_link_config *config, poller *poller, int listener)
{
    channels *self = malloc(sizeof *self);

    if (self == NULL) {
        descriptor_close(&listener);
        return NULL;
    }
    *self = (channels){.rank = config->rank,
                       .size = config->size,
                       .per_peer = config->channels,
                       .timeout = config->timeout,
                       .poller = poller};
    memcpy(&self->key, config->key, sizeof self->key);
    self->endpoints = calloc((size_t)self->size, sizeof(endpoint));
    self->slots = calloc(slot_count(self), sizeof(slot));
    for (size_t i = 0; self->slots != NULL && i < slot_count(self); i++)
        self->slots[i].held = NET_STREAM_CLOSED;
    if (start_accepting(self, listener) && self->endpoints != NULL && self->slots != NULL)
        return self;

    int code = self->acceptor_watcher != NULL ? ENOMEM : errno;
    channels_free(self, 0);
    errno = code;
    return NULL;
}

void channels_set_peers(channels *self, const roundel_card *cards)
{
    for (int rank = 0; rank < self->size; rank++)
        memcpy(&self->endpoints[rank], cards[rank].bytes, sizeof(endpoint));

    /* A link-local address names its interface by a number that only its own host knows. */
    for (int rank = 0; rank < self->size; rank++) {
        if (endpoint_is_link_local(&self->endpoints[rank]))
            self->endpoints[rank].address.v6.sin6_scope_id =
                self->endpoints[self->rank].address.v6.sin6_scope_id;
    }
}

void channels_free(channels *self, double deadline)
{
    /* The kernel delivers what a closed socket still holds, unless more arrives on it: then it
     * resets the connection. Only control messages arrive unasked, so only those need the wait. */
    for (int peer = 0; self->slots != NULL && peer < self->size; peer++) {
        const connection *control = slot_at(self, peer, ROUNDEL_CONTROL_CHANNEL)->connection;

        if (control != NULL)
            connection_linger(control, deadline);
    }
    for (size_t i = 0; self->slots != NULL && i < slot_count(self); i++) {
        connection_close(self->slots[i].connection);
        cancel_dial(&self->slots[i]);
        net_stream_close(&self->slots[i].held);
    }
    watcher_close(self->acceptor_watcher);
    acceptor_free(self->acceptor);
    free(self->endpoints);
    free(self->slots);
    free(self);
}
