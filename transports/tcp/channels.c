#include "channels.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "array.h"
#include "circuit.h"
#include "clock.h"
#include "descriptor.h"
#include "parts.h"

enum {
    /* With more sockets than this to try, one question to libuv is quicker. */
    MAX_RANKS_TO_SPECULATE = 4,
    /* One write's worth. */
    STRIPE_BYTES = 256 << 10,
    DISTANT_BYTES = 4 << 20,
    POLLS_PER_CLOCK = 64
};

/* As often as the heartbeats wake an idle rank. */
static const double path_check_seconds = 0.5;
static const double linger_pause_seconds = 1e-3;

/* The bytes that have gone each way on a channel. */
typedef struct positions {
    uint64_t written;
    uint64_t read;
} positions;

/* Most pairs of ranks in a large job never talk, so the arrays are made at first use. */
typedef struct peer {
    circuit_peer shared;
    /* By number: control's, and then each data channel's in turn. */
    circuit **circuits;
    positions *positions;
} peer;

struct channels {
    circuit_context context;
    int size;
    int channel_count;
    /* For each data channel to a peer that is far. */
    int stripes;
    peer *peers;
    ARRAY(circuit *) all;
    /* By channel: the connections that have bytes to send. */
    int *unflushed;

    watcher *acceptor_watcher;
    unsigned polls;
    double next_path_check;
};

static int count_circuits(const channels *self)
{
    return 1 + (self->channel_count - 1) * self->stripes;
}

static int number_of(const channels *self, int channel, int stripe)
{
    return channel == ROUNDEL_CONTROL_CHANNEL ? 0 : 1 + (channel - 1) * self->stripes + stripe;
}

static bool prepare_peer(const channels *self, peer *other)
{
    if (other->positions == NULL)
        other->positions = calloc((size_t)self->channel_count, sizeof(positions));
    if (other->circuits == NULL && other->positions != NULL)
        other->circuits = calloc((size_t)count_circuits(self), sizeof(circuit *));
    return other->circuits != NULL;
}

/* NULL if memory ran out. */
static circuit *find_circuit(channels *self, peer *other, int number)
{
    if (other->circuits != NULL && other->circuits[number] != NULL)
        return other->circuits[number];
    if (!prepare_peer(self, other) || !array_reserve(&self->all, self->all.count + 1))
        return NULL;

    int channel = DIVIDE_UP(number, self->stripes);
    circuit *made = circuit_new(&self->context, &other->shared, number, &self->unflushed[channel]);
    if (made != NULL)
        self->all.items[self->all.count++] = other->circuits[number] = made;
    return made;
}

/* Reading and writing */

typedef int64_t circuit_call(circuit *self, const struct iovec *parts, int count,
                             roundel_fault *fault);

/* Their handshakes then take their round trips side by side. */
static void open_stripes(channels *self, peer *other, int channel)
{
    for (int stripe = 0; stripe < self->stripes; stripe++) {
        circuit *each = find_circuit(self, other, number_of(self, channel, stripe));

        if (each != NULL)
            circuit_open(each);
    }
}

static int64_t move_stripe(circuit *through, circuit_call *call, uint64_t *position,
                           const struct iovec *parts, int count, roundel_fault *fault)
{
    struct iovec within[IOV_MAX];
    parts_cursor all = {parts, count, 0};
    size_t left = STRIPE_BYTES - *position % STRIPE_BYTES;
    int taken = 0;

    for (; left > 0 && all.count > 0; left -= within[taken++].iov_len)
        within[taken] = parts_next(&all, left);

    int64_t moved = call(through, within, taken, fault);
    *position += (uint64_t)MAX(moved, 0);
    return moved;
}

static int64_t move(channels *self, peer *other, int channel, circuit_call *call,
                    const struct iovec *parts, int count, roundel_fault *fault)
{
    bool is_striped =
        self->stripes > 1 && channel != ROUNDEL_CONTROL_CHANNEL && other->shared.is_far;
    uint64_t *position = NULL;
    int stripe = 0;

    if (is_striped && prepare_peer(self, other)) {
        positions *both = &other->positions[channel];

        position = call == circuit_write ? &both->written : &both->read;
        stripe = (int)(*position / STRIPE_BYTES % (uint64_t)self->stripes);
        if (*position <= STRIPE_BYTES && *position + parts_length(parts, count) >= STRIPE_BYTES)
            open_stripes(self, other, channel);
    }

    circuit *through = find_circuit(self, other, number_of(self, channel, stripe));
    if (through == NULL || (is_striped && position == NULL)) {
        (void)fail_no_memory(fault);
        return -1;
    }
    return is_striped ? move_stripe(through, call, position, parts, count, fault)
                      : call(through, parts, count, fault);
}

int64_t channels_write(channels *self, int peer, int channel, const struct iovec *parts, int count,
                       roundel_fault *fault)
{
    return move(self, &self->peers[peer], channel, circuit_write, parts, count, fault);
}

int64_t channels_read(channels *self, int peer, int channel, const struct iovec *parts, int count,
                      roundel_fault *fault)
{
    return move(self, &self->peers[peer], channel, circuit_read, parts, count, fault);
}

bool channels_have_flushed(const channels *self, int channel)
{
    return self->unflushed[channel] == 0;
}

/* Background work */

/* A caller that there is no memory for is dropped, and calls again. */
static void on_incoming(void *user, incoming *caller)
{
    channels *self = user;
    claims heard = incoming_claims(caller);

    if (caller->result != HANDSHAKE_PROVEN || heard.rank < 0 || heard.rank >= self->size ||
        heard.rank == self->context.rank || heard.detail < 0 ||
        heard.detail >= count_circuits(self))
        return;

    circuit *named = find_circuit(self, &self->peers[heard.rank], heard.detail);
    if (named != NULL)
        circuit_answer(named, caller);
}

static void on_acceptor_ready(void *user, int events)
{
    channels *self = user;

    (void)events;
    poller_note_news(self->context.poller);
    if (!acceptor_serve(self->context.acceptor)) {
        self->context.acceptor_error = errno;
        watcher_set_events(self->acceptor_watcher, 0);
    }
}

static void continue_circuits(const channels *self)
{
    for (size_t i = 0; i < self->all.count; i++)
        circuit_continue(self->all.items[i]);
}

static void do_timed_work(channels *self)
{
    double now = clock_now();

    (void)acceptor_expire(self->context.acceptor);
    if (poller_take_alarm(self->context.poller, now))
        continue_circuits(self);
    if (now < self->next_path_check)
        return;
    self->next_path_check = now + path_check_seconds / 2;
    for (size_t i = 0; i < self->all.count; i++)
        circuit_check_path(self->all.items[i], MIN(path_check_seconds, self->context.timeout / 5));
}

bool channels_poll(channels *self)
{
    poller *poller = self->context.poller;

    if (poller_run(poller) || poller->is_armed || ++self->polls % POLLS_PER_CLOCK == 0)
        do_timed_work(self);
    return poller->has_news;
}

void channels_stop_reconnecting(channels *self)
{
    if (!self->context.may_reconnect)
        return;
    self->context.may_reconnect = false;
    continue_circuits(self);
}

void channels_disconnect(channels *self, int peer)
{
    struct peer *other = &self->peers[peer];

    other->shared.has_ended = true;
    for (int i = 0; other->circuits != NULL && i < count_circuits(self); i++) {
        if (other->circuits[i] != NULL)
            circuit_abandon(other->circuits[i]);
    }
}

/* Setting up and closing */

static bool start_accepting(channels *self, int listener)
{
    circuit_context *context = &self->context;

    context->acceptor =
        acceptor_new(&(acceptor_config){.key = &context->key,
                                        .callee = context->rank,
                                        .expected = self->size * count_circuits(self),
                                        .on_incoming = on_incoming,
                                        .user = self});
    if (context->acceptor == NULL) {
        descriptor_close(&listener);
        return false;
    }
    if (!acceptor_listen(context->acceptor, listener))
        return false;
    self->acceptor_watcher = watcher_new(context->poller, acceptor_descriptor(context->acceptor),
                                         UV_READABLE, on_acceptor_ready, self);
    return self->acceptor_watcher != NULL;
}

static bool allocate(channels *self, const roundel_link_config *config)
{
    bool has_pool = self->context.encrypts && config->encryption_threads > 0;

    self->peers = calloc((size_t)self->size, sizeof *self->peers);
    self->unflushed = calloc((size_t)self->channel_count, sizeof *self->unflushed);
    self->context.pool = has_pool ? cipher_pool_new(config->encryption_threads) : NULL;
    errno = ENOMEM;
    if (self->peers == NULL || self->unflushed == NULL || (has_pool && self->context.pool == NULL))
        return false;
    for (int rank = 0; rank < self->size; rank++) {
        bool is_elsewhere = config->hosts[rank] != config->hosts[config->rank];

        self->peers[rank].shared.rank = rank;
        self->peers[rank].shared.is_far = is_elsewhere || config->encrypts_locally;
    }
    return true;
}

channels *channels_new(const roundel_link_config *config, poller *poller, int listener)
{
    channels *self = malloc(sizeof *self);

    if (self == NULL) {
        descriptor_close(&listener);
        return NULL;
    }
    *self = (channels){.context = {.rank = config->rank,
                                   .timeout = config->timeout,
                                   .encrypts = config->encrypts != 0,
                                   .is_distant = config->least_window > DISTANT_BYTES,
                                   .may_speculate = config->size <= MAX_RANKS_TO_SPECULATE,
                                   .may_reconnect = true,
                                   .poller = poller},
                       .size = config->size,
                       .channel_count = config->channels,
                       .stripes = MAX(config->connections, 1)};
    memcpy(&self->context.key, config->key, sizeof self->context.key);
    if (start_accepting(self, listener) && allocate(self, config) &&
        key_pair_make(&self->context.pair))
        return self;

    int code = errno;
    channels_free(self, 0);
    errno = code;
    return NULL;
}

void channels_set_peers(channels *self, const roundel_card *cards)
{
    endpoint own;

    memcpy(&own, cards[self->context.rank].bytes, sizeof own);
    self->context.is_on_loopback = endpoint_is_loopback(&own);
    for (int rank = 0; rank < self->size; rank++) {
        endpoint *address = &self->peers[rank].shared.address;

        memcpy(address, cards[rank].bytes, sizeof *address);
        /* A link-local address names its interface by a number that only its own host knows. */
        if (endpoint_is_link_local(address))
            address->address.v6.sin6_scope_id = own.address.v6.sin6_scope_id;
    }
}

/* The kernel delivers what a closed socket still holds, unless the connection is reset. More that
 * arrives on it does that, as control messages may. For data it takes a firewall. */
static void linger(channels *self, double deadline)
{
    for (size_t i = 0; i < self->all.count; i++) {
        while (circuit_is_delivering(self->all.items[i], self->context.may_reconnect) &&
               clock_now() < deadline) {
            poller_allow_skipping(self->context.poller, false);
            (void)poller_run(self->context.poller);
            do_timed_work(self);
            clock_sleep(linger_pause_seconds);
        }
    }
}

void channels_free(channels *self, double deadline)
{
    linger(self, deadline);
    for (size_t i = 0; i < self->all.count; i++)
        circuit_free(self->all.items[i]);
    for (int rank = 0; self->peers != NULL && rank < self->size; rank++) {
        free(self->peers[rank].circuits);
        free(self->peers[rank].positions);
    }
    watcher_close(self->acceptor_watcher);
    acceptor_free(self->context.acceptor);
    cipher_pool_free(self->context.pool);
    free(self->all.items);
    free(self->peers);
    free(self->unflushed);
    free(self);
}
