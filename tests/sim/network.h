/* Links in memory, which do no more than transport.h promises. They wake a rank on the event queue
 * whenever a call that had to wait may succeed. */
#ifndef SIM_NETWORK_H
#define SIM_NETWORK_H

#include <roundel/transport.h>

#include "event_queue.h"
#include "model/topology.h"
#include "rng.h"

/* No fewer than the library uses. */
enum {
    NETWORK_CHANNELS = 8
};

/* What carries the streams between hosts. */
typedef enum carrier {
    NO_SESSIONS,
    CLEAR_SESSIONS,
    SEALED_SESSIONS
} carrier;

typedef struct conditions {
    /* Each delay is below 2^delay_bits. */
    int delay_bits;
    /* Reads and writes may stop after any byte. */
    bool fragments;
    /* As over MPI, what is written has left only once its peer has read it. */
    bool needs_flush;
    /* The unread bytes that one stream holds. */
    size_t capacity;
    /* The unreleased bytes that a rank may share on one channel. */
    size_t window;
    /* What the engines are told that a link sends during one hop. */
    int64_t hop_bytes;
    carrier carrier;
    /* With sessions, one in this many of the reads and writes that move bytes ends in a reset. */
    int reset_rarity;
} conditions;

typedef struct network {
    const topology *topology;
    conditions conditions;
    event_queue *event_queue;
    rng *rng;
    roundel_link *links;
    /* Messages written by all ranks. */
    int64_t messages;
    int64_t resets;
    /* The bytes that resets have lost, and sessions have sent again. */
    int64_t resent_bytes;
} network;

/* What one rank has sent and received. A message is one write, or one shared buffer for one peer.
 */
typedef struct traffic {
    int64_t control_messages;
    int64_t control_bytes;
    int64_t data_messages;
    int64_t data_bytes;
} traffic;

/* The second has flushed(), and the third shares memory. One link serves all. */
extern const roundel_transport streams;
extern const roundel_transport flushed_streams;
extern const roundel_transport mapped_streams;

/* Opens the links, once the fields before them are set. `self` must not move afterwards. */
void network_open(network *self);
void network_free(network *self);

roundel_link *network_link(const network *self, int rank);

/* Closes a rank's link. Some of its peers never get what was on its way to them. */
void network_cut(network *self, int rank);

traffic *network_traffic(const network *self, int rank);

/* The streams to other hosts that have carried anything, one for each peer and channel. */
int network_connections(const network *self, int rank);

#endif
