#include "connection.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "macros.h"

enum {
    SHORT_BYTES = 4096,
    /* They last for some tens of microseconds. */
    SPECULATIVE_READS = 64,
    /* A single packet may be on its way still, after any length of silence. */
    UNANSWERED_PACKETS = 2
};

struct connection {
    connection_config config;
    net_stream stream;
    /* NULL while it is suspended. */
    watcher *watcher;
    /* Whether a system call is worth making. */
    bool is_readable;
    bool is_writable;
    int speculative_reads_left;
    bool is_unflushed;
    bool has_stopped_flushing;
};

static void count_unflushed(connection *self)
{
    bool is_unflushed = !self->has_stopped_flushing && net_stream_unsent(&self->stream) > 0 &&
                        (self->stream.error == 0 || connection_was_reset(self));

    *self->config.unflushed += is_unflushed - self->is_unflushed;
    self->is_unflushed = is_unflushed;
}

static void after_sending(connection *self)
{
    count_unflushed(self);
    if (self->stream.is_full && self->stream.error == 0) {
        self->is_writable = false;
        watcher_set_events(self->watcher, self->watcher->events | UV_WRITABLE);
    }
}

static void on_ready(void *user, int events)
{
    connection *self = user;
    poller *poller = self->config.poller;
    bool is_readable = (events & UV_READABLE) != 0;
    int wanted = self->watcher->events & ~(events & (UV_WRITABLE | UV_DISCONNECT));

    /* Data for a later step would keep a sleeper awake. While the core spins it does no harm, and
     * leaving the watcher alone saves system calls. */
    if (is_readable && self->is_readable && poller->is_armed)
        wanted &= ~UV_READABLE;

    if ((is_readable && !self->is_readable) || wanted != self->watcher->events)
        poller_note_news(poller);
    self->is_readable |= is_readable;
    self->is_writable |= (events & UV_WRITABLE) != 0;
    watcher_set_events(self->watcher, wanted);

    if (events & UV_DISCONNECT)
        (void)net_stream_find_error(&self->stream);
    if (self->is_writable && self->is_unflushed) {
        (void)net_stream_flush(&self->stream);
        after_sending(self);
    }
    /* The peer may be waiting for bytes that were lost, while nobody here uses the channel. */
    if (connection_was_reset(self))
        self->config.on_reset(self->config.user);
}

static bool start_watching(connection *self, int events)
{
    events |= self->stream.is_resumable ? UV_DISCONNECT : 0;
    self->watcher = watcher_new(self->config.poller, self->stream.socket, events, on_ready, self);
    self->is_readable = self->is_writable = true;
    return self->watcher != NULL;
}

connection *connection_new(const connection_config *config, net_stream stream)
{
    connection *self = malloc(sizeof *self);

    if (self == NULL) {
        net_stream_close(&stream);
        return NULL;
    }
    *self = (connection){*config, .stream = stream};
    if (start_watching(self, UV_READABLE))
        return self;
    connection_close(self);
    return NULL;
}

void connection_close(connection *self)
{
    int code = errno;

    if (self == NULL)
        return;
    connection_stop_flushing(self);
    watcher_close(self->watcher);
    /* With unread bytes the kernel sends only a reset, after which the peer would call again. */
    if (self->stream.is_resumable && !connection_is_suspended(self))
        (void)shutdown(self->stream.socket, SHUT_WR);
    net_stream_close(&self->stream);
    free(self);
    errno = code;
}

ssize_t connection_write(connection *self, const struct iovec *parts, int count)
{
    if (!self->is_writable)
        return 0;

    ssize_t sent = net_stream_write(&self->stream, parts, count);
    int code = errno;
    after_sending(self);
    errno = code;
    return sent;
}

static void pace_speculation(connection *self, ssize_t got)
{
    if (got > 0) {
        bool speculates = self->config.may_speculate && got <= SHORT_BYTES;

        self->speculative_reads_left = speculates ? SPECULATIVE_READS : 0;
        poller_allow_skipping(self->config.poller, speculates);
    } else if (!self->is_readable) {
        self->speculative_reads_left--;
        poller_allow_skipping(self->config.poller, true);
    }
}

ssize_t connection_read(connection *self, const struct iovec *parts, int count)
{
    if (net_stream_has_buffered(&self->stream))
        return net_stream_read(&self->stream, parts, count);
    if (!self->is_readable && (self->speculative_reads_left == 0 || self->config.poller->is_armed))
        return 0;

    ssize_t got = net_stream_read(&self->stream, parts, count);
    if (got < 0)
        return got;
    pace_speculation(self, got);
    if (self->stream.is_drained) {
        self->is_readable = false;
        watcher_set_events(self->watcher, self->watcher->events | UV_READABLE);
    }
    return got;
}

bool connection_suspend(connection *self)
{
    if (connection_is_suspended(self))
        return true;
    watcher_close(self->watcher);
    self->watcher = NULL;
    self->is_readable = self->is_writable = false;
    self->speculative_reads_left = 0;
    return net_stream_suspend(&self->stream);
}

bool connection_resume(connection *self, net_stream *fresh, uint64_t peer_has_received)
{
    if (!net_stream_resume(&self->stream, fresh, peer_has_received)) {
        errno = EPROTO;
        return false;
    }
    count_unflushed(self);
    if (start_watching(self, UV_READABLE | UV_WRITABLE))
        return true;

    int code = errno;
    self->is_readable = self->is_writable = false;
    (void)net_stream_suspend(&self->stream);
    errno = code;
    return false;
}

bool connection_is_suspended(const connection *self)
{
    return self->watcher == NULL;
}

bool connection_was_reset(const connection *self)
{
    int code = self->stream.error;

    return self->stream.is_resumable && !self->stream.has_ended &&
           (code == ECONNRESET || code == ECONNABORTED);
}

bool connection_has_ended(const connection *self)
{
    return self->stream.has_ended;
}

uint64_t connection_received(const connection *self)
{
    return session_received(self->stream.session);
}

void connection_stop_flushing(connection *self)
{
    self->has_stopped_flushing = true;
    count_unflushed(self);
}

bool connection_is_delivering(connection *self)
{
    if (connection_is_suspended(self))
        return !self->has_stopped_flushing;
    return !net_stream_is_delivered(&self->stream) &&
           (net_stream_find_error(&self->stream) == 0 ||
            (connection_was_reset(self) && !self->has_stopped_flushing));
}

double connection_silence(const connection *self)
{
    struct tcp_info info;
    socklen_t length = sizeof info;

    if (connection_is_suspended(self) ||
        getsockopt(self->stream.socket, IPPROTO_TCP, TCP_INFO, &info, &length) != 0 ||
        MAX(info.tcpi_retransmits, info.tcpi_probes) < UNANSWERED_PACKETS)
        return 0;
    return MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) * 1e-3;
}
