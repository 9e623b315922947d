#include "messenger.h"

#include <errno.h>
#include <stdlib.h>

#include "clock.h"
#include "dialer.h"
#include "message_stream.h"

enum {
    MAX_UNSENT_BYTES = 1 << 20
};

/* TCP backs off for ever longer in a partition, and a fresh connection does not. */
static const double outgoing_seconds = 2;
/* The caller closes first, unless it has vanished. */
static const double incoming_seconds = 10;

typedef enum connection_state {
    DIALLING,
    OPEN,
    /* messenger_serve() has yet to report it. */
    REFUSED,
    CLOSED
} connection_state;

typedef struct connection {
    connection_state state;
    bool is_outgoing;
    endpoint peer;
    double deadline;
    dialer dialer;
    message_stream records;
} connection;

struct messenger {
    const job_key *key;
    messenger_callbacks callbacks;
    acceptor *acceptor;
    ARRAY(connection *) connections;
    bool has_met_other_key;
    membership_message received;
};

/* NULL if memory ran out. */
static connection *add_connection(messenger *self, double seconds)
{
    connection *added = malloc(sizeof *added);

    if (added == NULL || !array_push(&self->connections, added)) {
        free(added);
        return NULL;
    }
    *added = (connection){.deadline = clock_now() + seconds,
                          .dialer.stream = NET_STREAM_CLOSED,
                          .records = message_stream_over(NET_STREAM_CLOSED)};
    return added;
}

static void connection_free(connection *self)
{
    net_stream_close(&self->dialer.stream);
    message_stream_close(&self->records);
    free(self);
}

static void on_incoming(void *user, incoming *caller)
{
    messenger *self = user;

    if (caller->result != HANDSHAKE_PROVEN)
        return;
    if (incoming_claims(caller).detail != 0) {
        self->callbacks.on_other_caller(self->callbacks.user, caller);
        return;
    }

    connection *added =
        incoming_answer(caller, (claims){0}) ? add_connection(self, incoming_seconds) : NULL;
    if (added != NULL) {
        added->state = OPEN;
        message_stream_attach(&added->records, net_stream_take(&caller->stream));
    }
}

messenger *messenger_new(const job_key *key, messenger_callbacks callbacks)
{
    messenger *self = calloc(1, sizeof *self);

    if (self == NULL)
        return NULL;
    self->key = key;
    self->callbacks = callbacks;
    self->acceptor =
        acceptor_new(&(acceptor_config){.key = key, .on_incoming = on_incoming, .user = self});
    if (self->acceptor != NULL)
        return self;
    free(self);
    return NULL;
}

void messenger_free(messenger *self)
{
    if (self == NULL)
        return;
    for (size_t i = 0; i < self->connections.count; i++)
        connection_free(self->connections.items[i]);
    free(self->connections.items);
    acceptor_free(self->acceptor);
    free(self);
}

bool messenger_listen(messenger *self, int listener)
{
    return acceptor_listen(self->acceptor, listener);
}

void messenger_stop_listening(messenger *self, int listener)
{
    acceptor_stop_listening(self->acceptor, listener);
}

bool messenger_has_met_other_key(const messenger *self)
{
    return self->has_met_other_key;
}

/* Sending */

static connection_state after_failure_to_connect(void)
{
    return errno == ECONNREFUSED ? REFUSED : CLOSED;
}

static connection *find_or_dial(messenger *self, const endpoint *to)
{
    for (size_t i = 0; i < self->connections.count; i++) {
        connection *each = self->connections.items[i];

        if (each->is_outgoing && each->state != CLOSED && endpoint_same_host(&each->peer, to) &&
            endpoint_port(&each->peer) == endpoint_port(to))
            return each;
    }

    connection *added = add_connection(self, outgoing_seconds);
    if (added == NULL)
        return NULL;
    added->is_outgoing = true;
    added->peer = *to;
    added->state = dialer_start(&added->dialer, to, self->key, 0, (claims){0})
                       ? DIALLING
                       : after_failure_to_connect();
    return added;
}

void messenger_send(messenger *self, const endpoint *to, const membership_message *message)
{
    connection *link = find_or_dial(self, to);

    if (link == NULL || message_stream_unsent(&link->records) > MAX_UNSENT_BYTES)
        return;
    if (!message_stream_queue(&link->records, &(blob){message, membership_message_bytes(message)},
                              1) ||
        (link->state == OPEN && !message_stream_flush(&link->records)))
        link->state = CLOSED;
}

static void continue_dialling(messenger *self, connection *link)
{
    handshake_result result = dialer_advance(&link->dialer);

    if (result == HANDSHAKE_PROVEN) {
        message_stream_attach(&link->records, net_stream_take(&link->dialer.stream));
        link->state = OPEN;
    } else if (result != HANDSHAKE_PENDING) {
        link->state = link->dialer.is_connected ? CLOSED : after_failure_to_connect();
    }
    self->has_met_other_key |= result == HANDSHAKE_OTHER_KEY;
}

/* Receiving */

static bool has_valid_address(const node *self)
{
    return self->address.length <= sizeof self->address.address;
}

static bool decode(membership_message *out, blob bytes)
{
    if (bytes.length < offsetof(membership_message, members.nodes) || bytes.length > sizeof *out)
        return false;
    memcpy(out, bytes.data, bytes.length);

    bool is_valid = out->kind >= 0 && out->kind < MEMBERSHIP_KIND_LIMIT &&
                    out->members.count >= 0 && out->members.count <= MAX_MEMBERS &&
                    out->members.vacancy_count >= 0 && out->members.vacancy_count <= MAX_MEMBERS &&
                    membership_message_bytes(out) == bytes.length &&
                    has_valid_address(&out->from) && has_valid_address(&out->members.evicted);
    for (int i = 0; is_valid && i < membership_known_count(&out->members); i++)
        is_valid = has_valid_address(&out->members.nodes[i]);
    return is_valid;
}

/* Nothing comes back on an outgoing connection but its end. */
static void exchange_records(messenger *self, connection *link)
{
    reader record;

    if (!message_stream_fill(&link->records) || !message_stream_flush(&link->records))
        link->state = CLOSED;
    while (message_stream_next(&link->records, &record)) {
        if (!link->is_outgoing && decode(&self->received, get_rest(&record)))
            self->callbacks.on_message(self->callbacks.user, &self->received);
    }
}

/* The loop */

static struct pollfd awaited_by(const connection *self)
{
    if (self->state == DIALLING)
        return (struct pollfd){self->dialer.stream.socket,
                               self->dialer.is_connected ? POLLIN : POLLOUT, 0};
    return (struct pollfd){self->records.stream.socket,
                           message_stream_unsent(&self->records) > 0 ? POLLIN | POLLOUT : POLLIN,
                           0};
}

bool messenger_watch(const messenger *self, poll_list *out)
{
    bool has_room =
        array_push(out, (struct pollfd){acceptor_descriptor(self->acceptor), POLLIN, 0});

    for (size_t i = 0; i < self->connections.count; i++)
        has_room &= array_push(out, awaited_by(self->connections.items[i]));
    return has_room;
}

static void advance(messenger *self, connection *link)
{
    if (link->state == DIALLING)
        continue_dialling(self, link);
    if (link->state == OPEN)
        exchange_records(self, link);
    if (link->state == REFUSED) {
        link->state = CLOSED;
        self->callbacks.on_refusal(self->callbacks.user, &link->peer);
    }
}

static void drop_finished(messenger *self)
{
    double now = clock_now();
    size_t kept = 0;

    for (size_t i = 0; i < self->connections.count; i++) {
        connection *each = self->connections.items[i];

        if (each->state == CLOSED || now > each->deadline)
            connection_free(each);
        else
            self->connections.items[kept++] = each;
    }
    self->connections.count = kept;
}

void messenger_serve(messenger *self)
{
    /* A caller that cannot be accepted now loses a message, which consensus allows for. */
    (void)acceptor_serve(self->acceptor);
    (void)acceptor_expire(self->acceptor);

    /* A callback may send, and so add to the list. */
    for (size_t i = 0; i < self->connections.count; i++)
        advance(self, self->connections.items[i]);
    drop_finished(self);
}
