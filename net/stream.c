#include "stream.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "descriptor.h"
#include "parts.h"

enum {
    /* So much is sealed ahead of the kernel, and is still in the cache when that copies it. */
    WRITE_BYTES = 4 * RECORD_PAYLOAD_BYTES,
    MAX_FLUSHED_PARTS = 16
};

void net_stream_close(net_stream *self)
{
    int code = errno;

    descriptor_close(&self->socket);
    session_free(self->session);
    *self = NET_STREAM_CLOSED;
    errno = code;
}

static void reset_on_close(int socket)
{
    int code = errno;

    if (socket >= 0)
        (void)setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                         sizeof(struct linger));
    errno = code;
}

void net_stream_abort(net_stream *self)
{
    reset_on_close(self->socket);
    net_stream_close(self);
}

bool net_stream_seal(net_stream *self, const session_keys *keys)
{
    self->session = session_new(keys);
    return self->session != NULL;
}

void net_stream_unseal(net_stream *self)
{
    session_free(self->session);
    self->session = NULL;
}

bool net_stream_make_resumable(net_stream *self, bool stays_sealed, cipher_pool *pool)
{
    self->is_resumable = true;
    if (stays_sealed) {
        session_use_pool(self->session, pool);
        return true;
    }
    net_stream_unseal(self);
    self->session = session_new(NULL);
    return self->session != NULL;
}

/* The socket */

/* A reset gives EPIPE only if the peer had closed its end before. */
static int note_error(net_stream *self, int code)
{
    if (self->error == 0) {
        self->error = code;
        self->has_ended |= code == EPIPE;
    }
    return errno = self->error;
}

int net_stream_find_error(net_stream *self)
{
    int code = 0;
    socklen_t length = sizeof code;

    (void)getsockopt(self->socket, SOL_SOCKET, SO_ERROR, &code, &length);
    return note_error(self, code);
}

static ssize_t send_parts(net_stream *self, const struct iovec *parts, int count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
    ssize_t sent = count == 1 ? send(self->socket, parts->iov_base, parts->iov_len, MSG_NOSIGNAL)
                              : sendmsg(self->socket, &message, MSG_NOSIGNAL);

    if (sent < 0 && !descriptor_would_block()) {
        int code = errno;

        /* These leave the connection open, and the peer would wait for the bytes until it times
         * out. */
        if (code == ENOBUFS || code == ENOMEM)
            (void)shutdown(self->socket, SHUT_WR);
        (void)note_error(self, code);
        return -1;
    }
    sent = MAX(sent, 0);
    self->is_full = (size_t)sent < parts_length(parts, count);
    return sent;
}

static ssize_t receive_parts(net_stream *self, const struct iovec *parts, int count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
    ssize_t got = count == 1 ? recv(self->socket, parts->iov_base, parts->iov_len, 0)
                             : recvmsg(self->socket, &message, 0);

    if (got == 0 || (got < 0 && !descriptor_would_block())) {
        self->has_ended |= got == 0 && self->error == 0;
        if (note_error(self, got == 0 ? ECONNRESET : errno) == EPIPE)
            errno = ECONNRESET;
        return -1;
    }
    got = MAX(got, 0);
    self->is_drained = (size_t)got < parts_length(parts, count);
    return got;
}

/* The bytes that the kernel has been given, and the peer's kernel has not acknowledged. */
static size_t count_unacknowledged(const net_stream *self)
{
    int bytes = 0;

    return ioctl(self->socket, SIOCOUTQ, &bytes) == 0 ? (size_t)bytes : SIZE_MAX;
}

/* Writing */

size_t net_stream_unsent(const net_stream *self)
{
    const send_buffer *out = self->session != NULL ? session_outgoing(self->session) : NULL;

    return out != NULL ? out->end - out->sent : 0;
}

bool net_stream_flush(net_stream *self)
{
    struct iovec parts[MAX_FLUSHED_PARTS];

    while (net_stream_unsent(self) > 0) {
        send_buffer *out = session_outgoing(self->session);
        ssize_t sent = send_parts(self, parts, send_buffer_peek(out, parts, MAX_FLUSHED_PARTS));

        if (sent < 0)
            return false;
        send_buffer_note_sent(out, (size_t)sent);
        if (!self->is_resumable && out->sent == out->end)
            send_buffer_free(out);
        if (self->is_full)
            break;
    }
    return true;
}

bool net_stream_is_delivered(const net_stream *self)
{
    return net_stream_unsent(self) == 0 && count_unacknowledged(self) == 0;
}

/* What a kernel has acknowledged can be read there even after a reset, so TCP's own
 * acknowledgements will do, and the peer sends none. */
static void release_delivered(const net_stream *self, size_t next_bytes)
{
    send_buffer *out = session_outgoing(self->session);

    if (!send_buffer_would_grow(out, next_bytes + sizeof(record_header)))
        return;

    size_t unacknowledged = count_unacknowledged(self);
    if (unacknowledged <= out->sent)
        send_buffer_release(out, out->sent - unacknowledged);
}

/* The kernel copies from the caller's memory, which is then in the cache for the second copy. It
 * takes as much as a sealed write would, so that a new connection's small buffer does not keep the
 * caller from its other connections. */
static ssize_t write_clear(net_stream *self, const struct iovec *parts, int count)
{
    ssize_t sent = send_parts(self, parts, count);

    if (sent < 0)
        return -1;

    ssize_t taken = session_write(self->session, parts, count, MAX((size_t)sent, WRITE_BYTES));
    if (taken > 0)
        send_buffer_note_sent(session_outgoing(self->session), (size_t)sent);
    return taken;
}

ssize_t net_stream_write(net_stream *self, const struct iovec *parts, int count)
{
    if (self->session == NULL)
        return send_parts(self, parts, count);
    if (!net_stream_flush(self))
        return -1;
    if (net_stream_unsent(self) > 0)
        return 0;
    release_delivered(self, parts_length(parts, count));
    if (!session_is_sealed(self->session))
        return write_clear(self, parts, count);

    /* The bytes are the session's now, so a failure to send them is for the next call to report. */
    ssize_t taken = session_write(self->session, parts, count, WRITE_BYTES);
    if (taken > 0)
        (void)net_stream_flush(self);
    return taken;
}

/* Reading */

static ssize_t fill_session(net_stream *self, size_t wanted)
{
    struct iovec room = session_make_room(self->session, wanted);
    ssize_t got = room.iov_base != NULL ? receive_parts(self, &room, 1) : -1;

    if (got > 0)
        session_note_received(self->session, (size_t)got);
    return got;
}

static ssize_t read_sealed(net_stream *self, const struct iovec *parts, int count)
{
    size_t wanted = parts_length(parts, count);

    do {
        if (fill_session(self, wanted) < 0)
            return -1;
    } while (!self->is_drained && !session_is_readable(self->session));
    if (!session_is_readable(self->session))
        session_prepare(self->session);
    return session_read(self->session, parts, count);
}

ssize_t net_stream_read(net_stream *self, const struct iovec *parts, int count)
{
    if (self->session == NULL)
        return receive_parts(self, parts, count);
    if (session_is_readable(self->session))
        return session_read(self->session, parts, count);
    if (session_is_sealed(self->session))
        return read_sealed(self, parts, count);

    ssize_t got = receive_parts(self, parts, count);
    if (got > 0)
        session_note_bypassed(self->session, (size_t)got);
    return got;
}

/* Resuming */

bool net_stream_suspend(net_stream *self)
{
    ssize_t got;

    while ((got = fill_session(self, SIZE_MAX / 2)) > 0) {
    }
    bool has_all = got == 0 || errno != ENOMEM;

    reset_on_close(self->socket);
    descriptor_close(&self->socket);
    *self = (net_stream){.socket = -1, .session = self->session, .is_resumable = true};
    return has_all;
}

bool net_stream_resume(net_stream *self, net_stream *fresh, uint64_t peer_has_received)
{
    if (!send_buffer_rewind(session_outgoing(self->session), peer_has_received))
        return false;
    self->socket = fresh->socket;
    fresh->socket = -1;
    return true;
}
