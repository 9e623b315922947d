/* A connection, as the acceptor and the dialer hand it over. Every byte that ranks exchange over a
 * socket after the handshake passes through the calls here, and they are sealed unless the owner
 * says otherwise. None blocks. */
#ifndef NET_STREAM_H
#define NET_STREAM_H

#include "session.h"

typedef struct net_stream {
    /* For waiting and for options. It is -1 once the stream is closed, taken or suspended. */
    int socket;
    /* NULL if bytes go straight to the kernel. */
    session *session;
    bool is_resumable;
    /* What the last system call has shown: the kernel has no more bytes, or no more room. */
    bool is_drained;
    bool is_full;
    /* The peer has closed its end, which no firewall does for it. */
    bool has_ended;
    /* The errno that ended the connection, which the kernel tells only once. */
    int error;
} net_stream;

/* What EBADMSG means, after the peer's name. */
#define NET_STREAM_ALTERED                                                                         \
    "a record from it is not genuine, so the network has altered, repeated, reordered or left "    \
    "out bytes"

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

/* Both keep errno, and ignore a stream that is closed already. The second resets the connection, so
 * that the peer does not take it for the end of this process. */
void net_stream_close(net_stream *self);
void net_stream_abort(net_stream *self);

/* These come before any byte has moved. False means that errno says why. */

bool net_stream_seal(net_stream *self, const session_keys *keys);
/* For a connection that stays within a host. */
void net_stream_unseal(net_stream *self);
/* It then keeps what it sends until the peer's kernel has that. */
bool net_stream_make_resumable(net_stream *self, bool stays_sealed, cipher_pool *pool);

/* Each returns the bytes that it moved, 0 if it would have to wait, or -1 with errno. The end of
 * the stream is ECONNRESET, and a record that is not genuine EBADMSG. */
ssize_t net_stream_write(net_stream *self, const struct iovec *parts, int count);
ssize_t net_stream_read(net_stream *self, const struct iovec *parts, int count);

/* A write may leave bytes behind that the kernel had no room for. False means that errno says why.
 */
bool net_stream_flush(net_stream *self);
size_t net_stream_unsent(const net_stream *self);

/* Whether a read has something to give, though the socket may not be readable. */
static inline bool net_stream_has_buffered(const net_stream *self)
{
    return self->session != NULL && session_is_readable(self->session);
}

/* Asks the kernel whether the connection has failed. If so, it sets `error` and returns that. */
int net_stream_find_error(net_stream *self);

/* Whether the peer's kernel has all that was written. */
bool net_stream_is_delivered(const net_stream *self);

/* The rest is for a resumable stream, whose connection has been reset at one end or both. */

/* Takes in what the kernel had accepted, which the peer no longer keeps, and gives up the socket.
 * That can still be read. False if memory ran out. */
bool net_stream_suspend(net_stream *self);

/* Takes over the socket of a new connection, and sends again whatever the peer has not received.
 * False if that is no longer here, as when a proxy has acknowledged it and then lost it. */
bool net_stream_resume(net_stream *self, net_stream *fresh, uint64_t peer_has_received);

#endif
