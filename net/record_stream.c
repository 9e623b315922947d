#include "record_stream.h"

#include <errno.h>
#include <poll.h>

#include "blocking.h"

enum {
    /* A connection carries one kind of record, so the frame's type says nothing more. */
    RECORD_TYPE = 1,
    READ_BYTES = 4096
};

static void release(buffer *bytes)
{
    buffer_free(bytes);
    *bytes = (buffer){0};
}

void record_stream_close(record_stream *self)
{
    int code = errno;

    net_stream_close(&self->stream);
    release(&self->incoming);
    release(&self->outgoing);
    errno = code;
}

bool record_stream_queue(record_stream *self, const blob *parts, int count)
{
    size_t mark = begin_message(&self->outgoing, RECORD_TYPE);

    for (int i = 0; i < count; i++)
        put_bytes(&self->outgoing, parts[i]);
    end_message(&self->outgoing, mark);
    errno = ENOMEM;
    return !self->outgoing.failed;
}

bool record_stream_flush(record_stream *self)
{
    buffer *out = &self->outgoing;

    if (buffer_length(out) == 0)
        return true;

    struct iovec bytes = {out->data + out->begin, buffer_length(out)};
    ssize_t sent = net_stream_write(&self->stream, &bytes, 1);
    if (sent > 0)
        buffer_consume(out, (size_t)sent);
    return sent >= 0;
}

bool record_stream_fill(record_stream *self)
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

bool record_stream_next(record_stream *self, reader *record)
{
    int type;

    return next_message(&self->incoming, &type, record);
}

bool record_stream_send(record_stream *self, const blob *parts, int count, double deadline)
{
    bool is_sound = record_stream_queue(self, parts, count) && record_stream_flush(self);

    while (is_sound && record_stream_unsent(self) > 0)
        is_sound =
            wait_for_socket(self->stream.socket, POLLOUT, deadline) && record_stream_flush(self);

    /* Rank 0 sends the whole job's records to every rank, and must not keep a copy for each. */
    int code = errno;
    release(&self->outgoing);
    errno = code;
    return is_sound;
}

bool record_stream_receive(record_stream *self, reader *record, double deadline)
{
    while (!record_stream_next(self, record)) {
        if (!wait_for_socket(self->stream.socket, POLLIN, deadline) || !record_stream_fill(self))
            return false;
    }
    return true;
}
