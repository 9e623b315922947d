#include "connection.h"

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "clock.h"

enum {
    SHORT_BYTES = 4096,
    /* They last for some tens of microseconds. */
    SPECULATIVE_READS = 64
};

struct connection {
    net_stream stream;
    poller *poller;
    watcher *watcher;
    /* Whether a system call is worth making. */
    bool is_readable;
    bool is_writable;
    bool may_speculate;
    int speculative_reads_left;
};

static void on_ready(void *user, int events)
{
    connection *self = user;
    bool is_readable = (events & UV_READABLE) != 0;
    int wanted = self->watcher->events & ~(events & UV_WRITABLE);

    /* Data for a later step would keep a sleeper awake. While the core spins it does no harm, and
     * leaving the watcher alone saves system calls. */
    if (is_readable && self->is_readable && self->poller->is_armed)
        wanted &= ~UV_READABLE;

    if ((is_readable && !self->is_readable) || wanted != self->watcher->events)
        poller_note_news(self->poller);
    self->is_readable |= is_readable;
    self->is_writable |= (events & UV_WRITABLE) != 0;
    watcher_set_events(self->watcher, wanted);
}

connection *connection_new(poller *poller, net_stream stream, bool may_speculate)
{
    connection *self = malloc(sizeof *self);

    if (self == NULL) {
        net_stream_close(&stream);
        return NULL;
    }
    *self = (connection){.stream = stream,
                         .poller = poller,
                         .watcher = watcher_new(poller, stream.socket, UV_READABLE, on_ready, self),
                         .is_readable = true,
                         .is_writable = true,
                         .may_speculate = may_speculate};
    if (self->watcher != NULL)
        return self;
    connection_close(self);
    return NULL;
}

void connection_close(connection *self)
{
    int code = errno;

    if (self == NULL)
        return;
    watcher_close(self->watcher);
    net_stream_close(&self->stream);
    free(self);
    errno = code;
}

static bool fell_short(ssize_t moved, const struct iovec *parts, int count)
{
    for (int i = 0; i < count && moved >= 0; i++)
        moved -= (ssize_t)parts[i].iov_len;
    return moved < 0;
}

ssize_t connection_write(connection *self, const struct iovec *parts, int count)
{
    if (!self->is_writable)
        return 0;

    ssize_t sent = net_stream_write(&self->stream, parts, count);
    if (sent >= 0 && fell_short(sent, parts, count)) {
        self->is_writable = false;
        watcher_set_events(self->watcher, self->watcher->events | UV_WRITABLE);
    }
    return sent;
}

ssize_t connection_read(connection *self, const struct iovec *parts, int count)
{
    if (!self->is_readable && (self->speculative_reads_left == 0 || self->poller->is_armed))
        return 0;

    ssize_t got = net_stream_read(&self->stream, parts, count);
    if (got < 0)
        return got;
    if (got > 0) {
        bool speculates = self->may_speculate && got <= SHORT_BYTES;

        self->speculative_reads_left = speculates ? SPECULATIVE_READS : 0;
        poller_allow_skipping(self->poller, speculates);
    } else if (!self->is_readable) {
        self->speculative_reads_left--;
        poller_allow_skipping(self->poller, true);
    }
    if (fell_short(got, parts, count)) {
        self->is_readable = false;
        watcher_set_events(self->watcher, self->watcher->events | UV_READABLE);
    }
    return got;
}

static bool has_undelivered_bytes(const connection *self)
{
    struct pollfd ended = {.fd = self->stream.socket};
    int bytes = 0;

    return ioctl(ended.fd, SIOCOUTQ, &bytes) == 0 && bytes > 0 && poll(&ended, 1, 0) == 0;
}

void connection_linger(const connection *self, double deadline)
{
    while (has_undelivered_bytes(self) && clock_now() < deadline)
        (void)poll(NULL, 0, 1);
}
