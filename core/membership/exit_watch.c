#include "exit_watch.h"

#include <stdlib.h>

#include "clock.h"
#include "dialer.h"

/* It keeps the connection in the tables of firewalls, and frees it when a host has vanished. */
static const double keepalive_seconds = 30;
static const double redial_seconds = 0.2;

typedef struct watched {
    node node;
    /* Its stream is closed between two attempts. */
    dialer dialer;
    bool is_connected;
    bool has_exited;
    /* When it dials again, or gives up on a dial. */
    double due;
} watched;

static void drop(watched *self)
{
    net_stream_abort(&self->dialer.stream);
    self->is_connected = false;
    self->due = clock_now() + redial_seconds;
}

static bool has_failed(net_stream *stream)
{
    char byte;

    return net_stream_read(stream, &(struct iovec){&byte, 1}, 1) != 0;
}

static void continue_dialling(watched *self)
{
    handshake_result result = dialer_advance(&self->dialer);

    self->is_connected = result == HANDSHAKE_PROVEN;
    if (self->is_connected) {
        net_stream_unseal(&self->dialer.stream);
        endpoint_keep_alive(self->dialer.stream.socket, keepalive_seconds);
    } else if (result != HANDSHAKE_PENDING || clock_now() > self->due) {
        drop(self);
    }
}

static void advance(watched *self, const job_key *key)
{
    net_stream *stream = &self->dialer.stream;
    claims own = {.detail = EXIT_WATCH_CLAIM, .extra = {(int64_t)self->node.id}};

    if (self->is_connected && has_failed(stream)) {
        self->has_exited = stream->has_ended;
        drop(self);
    } else if (!self->is_connected && net_stream_is_open(stream)) {
        continue_dialling(self);
    } else if (!self->is_connected && !self->has_exited && clock_now() >= self->due) {
        self->due = clock_now() + HANDSHAKE_SECONDS;
        if (!dialer_start(&self->dialer, &self->node.address, key, 0, own))
            drop(self);
    }
}

static watched *find(const exit_watch *self, uint64_t id)
{
    for (size_t i = 0; i < self->watched.count; i++) {
        if (self->watched.items[i]->node.id == id)
            return self->watched.items[i];
    }
    return NULL;
}

/* One that there is no memory for is added in a later round. */
static void add(exit_watch *self, const node *member)
{
    watched *added = malloc(sizeof *added);

    if (added != NULL && array_push(&self->watched, added))
        *added = (watched){*member, .dialer.stream = NET_STREAM_CLOSED};
    else
        free(added);
}

static void keep_only(exit_watch *self, const membership *members)
{
    size_t kept = 0;

    for (size_t i = 0; i < self->watched.count; i++) {
        watched *each = self->watched.items[i];

        if (members != NULL && membership_find(members, each->node.id) >= 0) {
            self->watched.items[kept++] = each;
        } else {
            drop(each);
            free(each);
        }
    }
    self->watched.count = kept;
}

static void drop_failed_callers(exit_watch *self)
{
    size_t kept = 0;

    for (size_t i = 0; i < self->held.count; i++) {
        if (has_failed(&self->held.items[i]))
            net_stream_abort(&self->held.items[i]);
        else
            self->held.items[kept++] = self->held.items[i];
    }
    self->held.count = kept;
}

void exit_watch_update(exit_watch *self, const membership *members, const node *own,
                       const job_key *key)
{
    keep_only(self, members);
    for (int rank = 0; members != NULL && rank < members->count; rank++) {
        const node *each = &members->nodes[rank];

        if (!endpoint_same_host(&each->address, &own->address) && find(self, each->id) == NULL)
            add(self, each);
    }
    for (size_t i = 0; i < self->watched.count; i++)
        advance(self->watched.items[i], key);
    drop_failed_callers(self);
}

bool exit_watch_has_exited(const exit_watch *self, uint64_t id)
{
    const watched *found = find(self, id);

    return found != NULL && found->has_exited;
}

void exit_watch_accept(exit_watch *self, incoming *caller, const node *own)
{
    if ((uint64_t)incoming_claims(caller).extra[0] != own->id ||
        !array_reserve(&self->held, self->held.count + 1) ||
        !incoming_answer(caller, (claims){0})) {
        net_stream_abort(&caller->stream);
        return;
    }
    net_stream_unseal(&caller->stream);
    endpoint_keep_alive(caller->stream.socket, keepalive_seconds);
    self->held.items[self->held.count++] = net_stream_take(&caller->stream);
}

bool exit_watch_list(const exit_watch *self, poll_list *out)
{
    bool has_room = true;

    for (size_t i = 0; i < self->watched.count; i++) {
        const dialer *each = &self->watched.items[i]->dialer;
        struct pollfd awaited = {each->stream.socket, each->is_connected ? POLLIN : POLLOUT, 0};

        has_room &= awaited.fd < 0 || array_push(out, awaited);
    }
    return has_room;
}

void exit_watch_close(exit_watch *self)
{
    keep_only(self, NULL);
    for (size_t i = 0; i < self->held.count; i++)
        net_stream_close(&self->held.items[i]);
    free(self->watched.items);
    free(self->held.items);
}
