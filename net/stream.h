/* A connection, as the acceptor and the dialer hand it over. Every byte that ranks exchange over a
 * socket after the handshake passes through the two calls here. Neither blocks. */
#ifndef NET_STREAM_H
#define NET_STREAM_H

#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

typedef struct net_stream {
    /* For waiting and for options. It is -1 once the stream is closed or taken. */
    int socket;
} net_stream;

#define NET_STREAM_CLOSED ((net_stream){.socket = -1})

static inline bool net_stream_is_open(const net_stream *self)
{
    return self->socket >= 0;
}

/* Moves the connection to a new owner, and leaves `self` closed. */
static inline net_stream net_stream_take(net_stream *self)
{
    net_stream taken = *self;

    *self = NET_STREAM_CLOSED;
    return taken;
}

/* It keeps errno, and ignores a stream that is closed already. */
void net_stream_close(net_stream *self);

/* Each returns the bytes that it moved, 0 if it would have to wait, or -1 with errno. The end of
 * the stream is ECONNRESET. */
ssize_t net_stream_write(net_stream *self, const struct iovec *parts, int count);
ssize_t net_stream_read(net_stream *self, const struct iovec *parts, int count);

#endif
