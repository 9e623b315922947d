/* The listening side: it accepts connections, runs their handshakes, and hands over the outcome.
 *
 * Anything may connect to a port, so no connection can hold up another. One that is slow to prove
 * itself is dropped, and so is the oldest when there are too many or descriptors run out. A real
 * peer then dials again.
 *
 * It has no thread and never blocks. Its owner waits on one descriptor, in any kind of loop. */
#ifndef NET_ACCEPTOR_H
#define NET_ACCEPTOR_H

#include "handshake.h"
#include "stream.h"

typedef struct acceptor acceptor;

/* A connection whose handshake has ended, for better or worse. */
typedef struct incoming {
    /* It is closed after the callback, unless that has taken it. */
    net_stream stream;
    handshake_result result;
    handshake handshake;
} incoming;

typedef struct acceptor_config {
    /* It outlives the acceptor. NULL is for a local socket without a handshake, which admits this
     * user and root. With a key, a local socket admits this user alone. */
    const job_key *key;
    /* Callers have to address this number. */
    int callee;
    /* How many real peers may be in the middle of a handshake at once. */
    int expected;
    /* It must not call the acceptor. */
    void (*on_incoming)(void *user, incoming *caller);
    void *user;
} acceptor_config;

/* NULL means that errno says why. */
acceptor *acceptor_new(const acceptor_config *config);
/* Closes the listeners and the pending connections. NULL is ignored. */
void acceptor_free(acceptor *self);

/* Takes over a listening socket, also if it fails. -1 just fails, and keeps errno. */
bool acceptor_listen(acceptor *self, int listener);
/* Closes one of those. */
void acceptor_stop_listening(acceptor *self, int listener);

void acceptor_set_expected(acceptor *self, int expected);

/* It turns readable when acceptor_serve() has work. */
int acceptor_descriptor(const acceptor *self);

/* Does a bounded amount of work. False means that a listener has failed, and errno says why. */
bool acceptor_serve(acceptor *self);

/* Drops the connections whose time is up. Returns when the next one's is, or INFINITY. */
double acceptor_expire(acceptor *self);

/* Frees a descriptor by dropping the oldest pending connection. False if all may be real peers. */
bool acceptor_evict(acceptor *self);

/* What a caller with HANDSHAKE_PROVEN says of itself. */
static inline claims incoming_claims(const incoming *self)
{
    return self->handshake.heard.claims;
}

/* Proves this end in turn, which completes that caller's dial, and seals the stream. False means
 * that errno says why. */
bool incoming_answer(incoming *self, claims own);

#endif
