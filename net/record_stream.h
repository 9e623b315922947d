/* Whole records over a stream, framed as the messages of wire.h are. A call that gives false has
 * set errno, and the stream is then of no further use. */
#ifndef NET_RECORD_STREAM_H
#define NET_RECORD_STREAM_H

#include "stream.h"
#include "wire.h"

typedef struct record_stream {
    net_stream stream;
    buffer incoming;
    buffer outgoing;
} record_stream;

/* Takes over the connection. Records can also be queued on a closed one, until it is attached. */
static inline record_stream record_stream_over(net_stream stream)
{
    return (record_stream){.stream = stream};
}

static inline void record_stream_attach(record_stream *self, net_stream stream)
{
    self->stream = stream;
}

/* Drops whatever is still queued, and keeps errno. It may be closed again. */
void record_stream_close(record_stream *self);

/* These never block. */

bool record_stream_queue(record_stream *self, const blob *parts, int count);
bool record_stream_flush(record_stream *self);
bool record_stream_fill(record_stream *self);
/* False if no whole record has arrived. The record lives until the stream is next filled. */
bool record_stream_next(record_stream *self, reader *record);

static inline size_t record_stream_unsent(const record_stream *self)
{
    return buffer_length(&self->outgoing);
}

/* These block, and fail with ETIMEDOUT at the deadline. */

bool record_stream_send(record_stream *self, const blob *parts, int count, double deadline);
bool record_stream_receive(record_stream *self, reader *record, double deadline);

#endif
