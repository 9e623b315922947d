/* Opening a channel. Whichever rank needs it dials and sends a greeting, so both usually do.
 *
 * The higher rank's connection is the one that carries the channel, once the lower has answered
 * it. The lower rank's is only held open until then: if the higher rank dies before it has dialled,
 * that connection fails, and the lower does not wait for ever. */
#include <limits.h>
#include <netinet/tcp.h>
#include <string.h>

#include "descriptor.h"
#include "link.h"
#include "macros.h"

enum {
    /* Connections that have not greeted yet, beyond one for each channel of the job. */
    SPARE_STRANGERS = 256,
    KEEPALIVE_PROBES = 3,
    LONGEST_KEEPALIVE_SECONDS = 32767
};

static void set_tcp_option(const connection *self, int option, int value)
{
    (void)setsockopt(self->socket, IPPROTO_TCP, option, &value, sizeof value);
}

/* The peer's kernel answers these, so they find a lost host and never mistake a slow rank. */
static void expect_answers(const connection *self)
{
    double timeout = self->link->timeout;
    int interval = (int)MIN(MAX(timeout / (KEEPALIVE_PROBES + 1), 1), LONGEST_KEEPALIVE_SECONDS);
    int on = 1;

    (void)setsockopt(self->socket, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    set_tcp_option(self, TCP_KEEPIDLE, interval);
    set_tcp_option(self, TCP_KEEPINTVL, interval);
    set_tcp_option(self, TCP_KEEPCNT, KEEPALIVE_PROBES);
    set_tcp_option(self, TCP_USER_TIMEOUT, (int)MIN(timeout * 1e3 + 1, INT_MAX));
}

static void abandon(connection *self)
{
    if (self->slot != NULL)
        self->slot->error = errno;
    connection_close(self);
}

static bool greet(const connection *self)
{
    const roundel_link *link = self->link;
    greeting own = {.from = link->rank, .channel = tcp_channel_of(link, self->slot)};

    memcpy(own.job_id, link->job_id, sizeof own.job_id);
    return send(self->socket, &own, sizeof own, MSG_NOSIGNAL) == sizeof own;
}

static void open_channel(connection *self)
{
    /* The kernel applies this limit to a full window too, and data may wait long for its turn. */
    if (tcp_channel_of(self->link, self->slot) != ROUNDEL_CONTROL_CHANNEL)
        set_tcp_option(self, TCP_USER_TIMEOUT, 0);
    self->state = OPEN;
    self->readable = true;
    self->writable = true;
}

void tcp_dial(roundel_link *link, slot *slot)
{
    int socket = endpoint_dial(&link->endpoints[tcp_peer_of(link, slot)]);

    slot->connection = connection_new(link, socket, DIALLING, UV_WRITABLE);
    if (slot->connection == NULL) {
        slot->error = errno;
        return;
    }
    slot->connection->slot = slot;
    expect_answers(slot->connection);
}

static void on_dialled(connection *self)
{
    if (!endpoint_is_connected(self->socket) || !greet(self)) {
        abandon(self);
        return;
    }
    self->state = AWAITING_ANSWER;
    connection_watch(self, UV_READABLE);
}

/* The slot that a greeting names, or NULL if it does not come from this job. */
static slot *slot_named_by(const roundel_link *link, const greeting *heard)
{
    if (memcmp(heard->job_id, link->job_id, sizeof link->job_id) != 0 || heard->from < 0 ||
        heard->from >= link->size || heard->from == link->rank || heard->channel < 0 ||
        heard->channel >= link->channels)
        return NULL;
    return tcp_slot(link, heard->from, heard->channel);
}

static void on_greeting(connection *self, slot *slot)
{
    self->link->strangers--;
    self->state = HELD;
    expect_answers(self);
    if (self->heard.from < self->link->rank)
        return;
    if (slot->error != 0 || (slot->connection != NULL && slot->connection->state == OPEN)) {
        connection_close(self);
        return;
    }

    if (slot->connection != NULL)
        connection_close(slot->connection);
    slot->connection = self;
    self->slot = slot;
    if (greet(self))
        open_channel(self);
    else
        abandon(self);
}

static void listen_to(connection *self)
{
    ssize_t got = recv(self->socket, (char *)&self->heard + self->heard_bytes,
                       sizeof self->heard - self->heard_bytes, 0);

    if (got == 0)
        errno = ECONNRESET;
    if (got <= 0) {
        if (!descriptor_would_block())
            abandon(self);
        return;
    }
    self->heard_bytes += (size_t)got;
    if (self->heard_bytes < sizeof self->heard)
        return;

    slot *named = slot_named_by(self->link, &self->heard);
    if (named != NULL && self->state == AWAITING_GREETING) {
        on_greeting(self, named);
    } else if (named != NULL && named == self->slot) {
        open_channel(self);
    } else {
        errno = EPROTO;
        abandon(self);
    }
}

void tcp_continue_handshake(connection *self)
{
    if (self->state == DIALLING)
        on_dialled(self);
    else if (self->state == HELD)
        connection_close(self);
    else
        listen_to(self);
}

static void drop_oldest_stranger(roundel_link *link)
{
    connection *oldest = NULL;

    for (connection *each = link->newest; each != NULL; each = each->older) {
        if (each->state == AWAITING_GREETING)
            oldest = each;
    }
    if (oldest != NULL)
        connection_close(oldest);
}

void tcp_on_caller(uv_poll_t *watcher, int status, int events)
{
    roundel_link *link = watcher->data;

    (void)status;
    (void)events;
    link->news = true;
    if (link->strangers >= link->size * link->channels + SPARE_STRANGERS)
        drop_oldest_stranger(link);
    if (connection_new(link, endpoint_accept(link->listener), AWAITING_GREETING, UV_READABLE) ==
            NULL &&
        !descriptor_would_block()) {
        link->listener_error = errno;
        uv_poll_stop(watcher);
    }
}
