/* One ordered stream of bytes to a peer, for the life of the link. It is opened on first use and,
 * between hosts, goes on over a new connection whenever the network resets the last.
 *
 * Whichever rank needs it dials, so both usually do. The higher rank's connection is the one that
 * carries it, once the lower has answered. The lower rank's is only held open until then: it tells
 * the higher of a reset that only the lower has seen, and if the higher dies before it has dialled,
 * that connection fails, and the lower does not wait for ever.
 *
 * A call claims a rank, the circuit's number, a generation, and the bytes that it has received. The
 * higher rank numbers its calls, and a generation is the number of one that was answered. */
#ifndef TCP_CIRCUIT_H
#define TCP_CIRCUIT_H

#include "acceptor.h"
#include "connection.h"
#include "endpoint.h"

/* What a link's circuits have in common. */
typedef struct circuit_context {
    int rank;
    double timeout;
    job_key key;
    key_pair pair;
    bool encrypts;
    /* The path between hosts holds more than a socket's first window. */
    bool is_distant;
    bool may_speculate;
    bool may_reconnect;
    poller *poller;
    cipher_pool *pool;
    acceptor *acceptor;
    /* The errno that stopped it accepting, or 0. */
    int acceptor_error;
    /* Whether this rank's own address is one. */
    bool is_on_loopback;
} circuit_context;

/* What the circuits to one peer have in common. */
typedef struct circuit_peer {
    int rank;
    endpoint address;
    /* Its bytes cross a network, or are to be treated as if they did. */
    bool is_far;
    /* It has closed one of them, so it has exited or left the group. */
    bool has_ended;
} circuit_peer;

typedef struct circuit circuit;

/* Number 0 carries control. The pointers outlive it. NULL if memory ran out. */
circuit *circuit_new(circuit_context *context, circuit_peer *peer, int number, int *unflushed);
void circuit_free(circuit *self);

/* Dials, unless it is open or that is under way. */
void circuit_open(circuit *self);

/* For a proven caller that has named this circuit. It may take the caller's stream. */
void circuit_answer(circuit *self, incoming *caller);

/* As a transport's write() and read(). */
int64_t circuit_write(circuit *self, const struct iovec *parts, int count, roundel_fault *fault);
int64_t circuit_read(circuit *self, const struct iovec *parts, int count, roundel_fault *fault);

/* Dials again or gives up, if that is due. Call it when the poller's alarm has rung. */
void circuit_continue(circuit *self);

/* Fails it if the path to the peer has been cut for the timeout, or will have been by then. */
void circuit_check_path(circuit *self, double seconds_to_next_check);

/* Ends it, whatever is left to send. */
void circuit_abandon(circuit *self);

/* As connection_is_delivering(). */
bool circuit_is_delivering(circuit *self, bool data_too);

#endif
