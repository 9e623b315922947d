/* Opening a channel. Whichever rank needs it dials and proves itself, so both usually do.
 *
 * The higher rank's connection is the one that carries the channel, once the lower has answered
 * it. The lower rank's is only held open until then: if the higher rank dies before it has dialled,
 * that connection fails, and the lower does not wait for ever. */
#include <limits.h>
#include <netinet/tcp.h>

#include "clock.h"
#include "descriptor.h"
#include "link.h"
#include "macros.h"

enum {
    /* Beyond one for each channel of the job. */
    SPARE_STRANGERS = 256,
    /* A peer drops a call that is slow to prove itself, or that is pushed out by strangers. */
    MAX_REDIALS = 8,
    KEEPALIVE_PROBES = 3,
    LONGEST_KEEPALIVE_SECONDS = 32767
};

static void set_tcp_option(const connection *self, int option, int value)
{
    (void)setsockopt(self->socket, IPPROTO_TCP, option, &value, sizeof value);
}

/* The peer's kernel answers these, so they find a path that is cut and never mistake a slow rank.
 * They take twice the timeout, since a whole host that is lost is for heartbeats to report. */
static void expect_answers(const connection *self)
{
    double limit = 2 * self->link->timeout + KEEPALIVE_PROBES;
    int interval = (int)MIN(limit / (KEEPALIVE_PROBES + 1) + 1, LONGEST_KEEPALIVE_SECONDS);
    int on = 1;

    (void)setsockopt(self->socket, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    set_tcp_option(self, TCP_KEEPIDLE, interval);
    set_tcp_option(self, TCP_KEEPINTVL, interval);
    set_tcp_option(self, TCP_KEEPCNT, KEEPALIVE_PROBES);
    set_tcp_option(self, TCP_USER_TIMEOUT, (int)MIN(limit * 1e3, INT_MAX));
}

static void abandon(connection *self)
{
    roundel_link *link = self->link;
    slot *slot = self->slot;
    int code = errno;
    bool was_dialling = self->state == DIALLING;
    bool was_dropped = self->state == AWAITING_ANSWER && (code == ECONNRESET || code == EPIPE);

    connection_close(self);
    if (slot != NULL && was_dropped && slot->redials++ < MAX_REDIALS)
        tcp_dial(link, slot);
    else if (slot != NULL)
        *slot =
            (struct slot){.error = code, .redials = slot->redials, .is_unreached = was_dialling};
}

static void open_channel(connection *self)
{
    /* The kernel applies this limit to a full window too, and data may wait long for its turn. */
    set_tcp_option(self, TCP_USER_TIMEOUT, 0);
    self->state = OPEN;
    self->readable = true;
    self->writable = true;
}

static void drop_oldest_stranger(roundel_link *link)
{
    connection *oldest = NULL;

    for (connection *each = link->newest; each != NULL; each = each->older) {
        if (each->state == STRANGER)
            oldest = each;
    }
    if (oldest != NULL)
        connection_close(oldest);
}

/* Whether a call has just failed for want of a descriptor, while more callers hold one than could
 * be ranks. */
static bool is_crowded_out(const roundel_link *link)
{
    return errno == EMFILE && link->strangers > link->size * link->channels;
}

void tcp_dial(roundel_link *link, slot *slot)
{
    const endpoint *peer = &link->endpoints[tcp_peer_of(link, slot)];
    int socket;

    while ((socket = endpoint_dial(peer)) < 0 && is_crowded_out(link))
        drop_oldest_stranger(link);
    slot->connection = connection_new(link, socket, DIALLING, UV_WRITABLE);
    if (slot->connection == NULL) {
        slot->error = errno;
        return;
    }
    slot->connection->slot = slot;
    expect_answers(slot->connection);
}

static claims own_claims(const connection *self)
{
    return (claims){self->link->rank, tcp_channel_of(self->link, self->slot)};
}

static void on_dialled(connection *self)
{
    roundel_link *link = self->link;

    if (!endpoint_is_connected(self->socket)) {
        abandon(self);
        return;
    }
    self->state = AWAITING_ANSWER;
    if (handshake_begin(&self->handshake, self->socket, CALLER, &link->key,
                        tcp_peer_of(link, self->slot), own_claims(self)))
        connection_watch(self, UV_READABLE);
    else
        abandon(self);
}

/* NULL if there is none. */
static slot *slot_named_by(const roundel_link *link, claims heard)
{
    if (heard.rank < 0 || heard.rank >= link->size || heard.rank == link->rank ||
        heard.detail < 0 || heard.detail >= link->channels)
        return NULL;
    return tcp_slot(link, heard.rank, heard.detail);
}

static void on_proven_caller(connection *self, slot *slot)
{
    self->link->strangers--;
    self->state = HELD;
    expect_answers(self);
    if (tcp_peer_of(self->link, slot) < self->link->rank)
        return;
    if (slot->error != 0 || (slot->connection != NULL && slot->connection->state == OPEN)) {
        connection_close(self);
        return;
    }

    if (slot->connection != NULL)
        connection_close(slot->connection);
    slot->connection = self;
    self->slot = slot;
    if (handshake_answer(&self->handshake, self->socket, own_claims(self)))
        open_channel(self);
    else
        abandon(self);
}

static void listen_to(connection *self)
{
    handshake_result result = handshake_advance(&self->handshake, self->socket);
    slot *named =
        result == HANDSHAKE_PROVEN ? slot_named_by(self->link, self->handshake.heard.claims) : NULL;

    if (result == HANDSHAKE_PENDING)
        return;
    if (named != NULL && self->state == STRANGER) {
        on_proven_caller(self, named);
    } else if (named != NULL && named == self->slot) {
        open_channel(self);
    } else {
        errno = result == HANDSHAKE_BROKEN ? errno : EPROTO;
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

void tcp_drop_silent_strangers(roundel_link *link)
{
    double too_old = clock_now() - HANDSHAKE_SECONDS;
    connection *older;

    for (connection *each = link->newest; each != NULL; each = older) {
        older = each->older;
        if (each->state == STRANGER && each->since < too_old)
            connection_close(each);
    }
}

void tcp_on_caller(uv_poll_t *watcher, int status, int events)
{
    roundel_link *link = watcher->data;

    (void)status;
    (void)events;
    link->news = true;
    if (link->strangers >= link->size * link->channels + SPARE_STRANGERS)
        drop_oldest_stranger(link);

    connection *caller =
        connection_new(link, endpoint_accept(link->listener), STRANGER, UV_READABLE);
    if (caller != NULL) {
        caller->since = clock_now();
        if (!handshake_begin(&caller->handshake, caller->socket, CALLEE, &link->key, link->rank,
                             (claims){0}))
            connection_close(caller);
    } else if (is_crowded_out(link)) {
        drop_oldest_stranger(link);
    } else if (!descriptor_would_block()) {
        link->listener_error = errno;
        uv_poll_stop(watcher);
    }
}
