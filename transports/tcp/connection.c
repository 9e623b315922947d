/* A socket and its watcher. */
#include <stdlib.h>

#include "descriptor.h"
#include "link.h"

static void note_readiness(connection *self, int events)
{
    bool readable = (events & UV_READABLE) != 0;
    int wanted = self->events & ~(events & UV_WRITABLE);

    /* Data for a later step would keep a sleeper awake. While the core spins it does no harm, and
     * leaving the watcher alone saves system calls. */
    if (readable && self->readable && self->link->armed)
        wanted &= ~UV_READABLE;

    self->link->news |= readable && !self->readable;
    self->readable |= readable;
    self->writable |= (events & UV_WRITABLE) != 0;
    self->link->news |= wanted != self->events;
    connection_watch(self, wanted);
}

static void on_ready(uv_poll_t *watcher, int status, int events)
{
    connection *self = watcher->data;

    /* The next call on the socket will say what is wrong. libuv has stopped the watcher. */
    if (status < 0) {
        self->events = 0;
        events = UV_READABLE | UV_WRITABLE;
        self->link->news = true;
    }

    if (self->state == OPEN) {
        note_readiness(self, events);
    } else {
        self->link->news = true;
        tcp_continue_handshake(self);
    }
}

void connection_watch(connection *self, int events)
{
    if (events != self->events)
        uv_poll_start(&self->watcher, events, on_ready);
    self->events = events;
}

connection *connection_new(roundel_link *link, int socket, connection_state state, int events)
{
    connection *self = socket >= 0 ? calloc(1, sizeof *self) : NULL;
    int code = self != NULL ? -uv_poll_init(&link->loop, &self->watcher, socket) : errno;

    if (self == NULL || code != 0) {
        descriptor_close(&socket);
        free(self);
        errno = code;
        return NULL;
    }

    self->watcher.data = self;
    self->link = link;
    self->socket = socket;
    self->state = state;
    self->older = link->newest;
    if (link->newest != NULL)
        link->newest->newer = self;
    link->newest = self;
    link->strangers += state == STRANGER;
    connection_watch(self, events);
    return self;
}

static void on_closed(uv_handle_t *watcher)
{
    free(watcher->data);
}

void connection_close(connection *self)
{
    roundel_link *link = self->link;

    *(self->newer != NULL ? &self->newer->older : &link->newest) = self->older;
    if (self->older != NULL)
        self->older->newer = self->newer;
    if (self->slot != NULL)
        self->slot->connection = NULL;
    link->strangers -= self->state == STRANGER;
    uv_close((uv_handle_t *)&self->watcher, on_closed);
    descriptor_close(&self->socket);
}
