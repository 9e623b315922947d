/* Whole messages over a stream, framed as in wire.h. A call that gives false has
 * set errno, and the stream is then of no further use. */
#ifndef NET_MESSAGE_STREAM_H
#define NET_MESSAGE_STREAM_H

#include "stream.h"
#include "wire.h"

typedef struct message_stream {
    net_stream stream;
    buffer incoming;
    buffer outgoing;
} message_stream;

/* Takes over the connection. Messages can also be queued on a closed one, until it is attached. */
static inline message_stream message_stream_over(net_stream stream)
{
    return (message_stream){.stream = stream};
}

static inline void message_stream_attach(message_stream *self, net_stream stream)
{
    self->stream = stream;
}

/* Drops whatever is still queued, and keeps errno. It may be closed again. */
void message_stream_close(message_stream *self);

/* These never block. */

bool message_stream_queue(message_stream *self, const blob *parts, int count);
bool message_stream_flush(message_stream *self);
bool message_stream_fill(message_stream *self);
/* False if no whole message has arrived. The message lives until the stream is next filled. */
bool message_stream_next(message_stream *self, reader *message);

static inline size_t message_stream_unsent(const message_stream *self)
{
    return buffer_length(&self->outgoing) + net_stream_unsent(&self->stream);
}

/* It blocks, and fails with ETIMEDOUT at the deadline. */
bool message_stream_send(message_stream *self, const blob *parts, int count, double deadline);

#endif
