/* The calling side of a connection: it connects, and then runs the handshake. */
#ifndef NET_DIALER_H
#define NET_DIALER_H

#include "endpoint.h"
#include "handshake.h"
#include "stream.h"

typedef struct dialer {
    /* The owner takes it, sealed, after HANDSHAKE_PROVEN, and closes it after any other end. */
    net_stream stream;
    bool is_connected;
    /* Afterwards it has the peer's claims, or the version that the peer speaks. */
    handshake handshake;
} dialer;

/* `key` outlives the dialer, and `callee` is the number that the acceptor there was given. False
 * means that errno says why, and that the stream is closed. */
bool dialer_start(dialer *self, const endpoint *peer, const job_key *key, int callee, claims own);

/* Does what can be done without blocking. While the result is HANDSHAKE_PENDING, wait for the
 * socket to turn writable or, once it is connected, readable. */
handshake_result dialer_advance(dialer *self);

/* Blocks instead. Each stage has its own limit, since silence means a lost packet before the
 * connection is made, and only a busy peer afterwards. */
handshake_result dialer_finish(dialer *self, double connect_seconds, double handshake_seconds);

#endif
