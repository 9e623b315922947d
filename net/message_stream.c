#include "message_stream.h"

#include <errno.h>
#include <poll.h>

#include "blocking.h"
#include "macros.h"

enum {
    /* A connection carries one kind of message, so the frame's type says nothing more. */
    MESSAGE_TYPE = 1,
    READ_BYTES = 4096
};

static void release(buffer *bytes)
{
    buffer_free(bytes);
    *bytes = (buffer){0};
}

void message_stream_close(message_stream *self)
{
    int code = errno;

    net_stream_close(&self->stream);
    release(&self->incoming);
    release(&self->outgoing);
    errno = code;
}

bool message_stream_queue(message_stream *self, const blob *parts, int count)
{
    size_t mark = begin_message(&self->outgoing, MESSAGE_TYPE);

    for (int i = 0; i < count; i++)
        put_bytes(&self->outgoing, parts[i]);
    end_message(&self->outgoing, mark);
    errno = ENOMEM;
    return !self->outgoing.failed;
}

bool message_stream_flush(message_stream *self)
{
    buffer *out = &self->outgoing;
    ssize_t sent = 1;

    while (sent > 0 && buffer_length(out) > 0) {
        struct iovec bytes = {out->data + out->begin, buffer_length(out)};

        sent = net_stream_write(&self->stream, &bytes, 1);
        buffer_consume(out, (size_t)MAX(sent, 0));
    }
    return sent >= 0 && net_stream_flush(&self->stream);
}

static bool read_once(message_stream *self)
{
    buffer *in = &self->incoming;

    if (!buffer_reserve(in, READ_BYTES)) {
        errno = ENOMEM;
        return false;
    }

    struct iovec room = {in->data + in->end, in->capacity - in->end};
    ssize_t got = net_stream_read(&self->stream, &room, 1);
    if (got > 0)
        in->end += (size_t)got;
    return got >= 0;
}

/* Its owner waits on the socket next, so nothing may stay in between. */
bool message_stream_fill(message_stream *self)
{
    bool is_sound = read_once(self);

    while (is_sound && net_stream_has_buffered(&self->stream))
        is_sound = read_once(self);
    return is_sound;
}

bool message_stream_next(message_stream *self, reader *message)
{
    int type;

    return next_message(&self->incoming, &type, message);
}

bool message_stream_send(message_stream *self, const blob *parts, int count, double deadline)
{
    bool is_sound = message_stream_queue(self, parts, count) && message_stream_flush(self);

    while (is_sound && message_stream_unsent(self) > 0)
        is_sound =
            wait_for_socket(self->stream.socket, POLLOUT, deadline) && message_stream_flush(self);

    /* Rank 0 sends the whole job's records to every rank, and must not keep a copy for each. */
    int code = errno;
    release(&self->outgoing);
    errno = code;
    return is_sound;
}
