/* The interface between Roundel's core and whatever moves its bytes.
 *
 * A transport opens one link for each group, and the link reaches any number of peers. The core
 * calls a link from one thread at a time, though not always the same one. Only close() may block,
 * and no call keeps a pointer to the caller's memory once it has returned. */
#ifndef ROUNDEL_TRANSPORT_H
#define ROUNDEL_TRANSPORT_H

#include <roundel/roundel.h>

#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ROUNDEL_TRANSPORT_ABI 1

#define ROUNDEL_JOB_ID_BYTES 16

/* Why a call failed. The callee fills in both fields, and leaves them alone on success. */
typedef struct roundel_fault {
    roundel_status status;
    char message[1020];
} roundel_fault;

/* What a rank publishes so that its peers can reach it. The content is the transport's own. */
typedef struct roundel_card {
    unsigned char bytes[64];
} roundel_card;

/* Each pair of ranks has several channels, ordered separately, so that control never queues behind
 * data. All but this one carry data. */
#define ROUNDEL_CONTROL_CHANNEL 0

typedef struct roundel_link_config {
    size_t struct_size;
    int rank;
    int size;
    int channels;
    /* Each rank's host, numbered from 0 in order of their lowest ranks. */
    const int *hosts;
    /* ROUNDEL_JOB_ID_BYTES random bytes, which tell this job's ranks from any other's. */
    const unsigned char *job_id;
    /* The numeric IP address on which peers can reach this rank. */
    const char *address;
    /* Seconds after which a peer that cannot be reached counts as lost. */
    double timeout;
} roundel_link_config;

/* Where to write a mapped message. */
typedef struct roundel_room {
    void *data;
    /* Nonzero if it is best written with stores that bypass the caches. */
    int uncached;
} roundel_room;

/* Defined by each transport. */
typedef struct roundel_link roundel_link;

typedef struct roundel_transport {
    size_t struct_size;
    int abi;
    const char *name;
    /* Nonzero if it reaches only the ranks of its own host. */
    int local_only;

    /* Setting up. All ranks learn the outcome of each stage before any begins the next, so a
     * stage never has to wait for a peer. */

    /* Says whether the transport can work on this machine. */
    roundel_status (*probe)(roundel_fault *fault);
    /* Creates the link and writes this rank's card. A failure leaves nothing to close. */
    roundel_status (*open)(const roundel_link_config *config, roundel_card *card,
                           roundel_link **out, roundel_fault *fault);
    /* Called with every rank's card, for each round from 0 to `connect_rounds` - 1. */
    roundel_status (*connect)(roundel_link *link, const roundel_card *cards, int round,
                              roundel_fault *fault);
    int connect_rounds;
    /* Frees the link. Peers still get what was written, and then find this rank lost. */
    void (*close)(roundel_link *link);
    /* The bytes of data that a rank should have under way on a channel. It sets the chunk size. */
    size_t (*window)(const roundel_link *link);
    /* The bytes of staging memory that this rank holds. May be NULL. */
    size_t (*footprint)(const roundel_link *link);

    /* Ordered bytes. Each returns how many it moved, 0 if it would have to wait, or -1 with a
     * fault. A lost peer is reported by read() only after everything that it sent, and then every
     * time. The core adds the peer's rank and host to a fault's message. */

    int64_t (*write)(roundel_link *link, int peer, int channel, const struct iovec *parts,
                     int count, roundel_fault *fault);
    int64_t (*read)(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                    roundel_fault *fault);

    /* Mapped messages, for a transport whose peers can see its memory; otherwise all NULL. They
     * replace read() and write() on the data channels, so that the core computes straight from and
     * into that memory. Those that return int give 1 if done, 0 to try later, -1 with a fault. */

    /* Finds room for one message to all of `peers`. Until commit(), it has no effect. There is
     * room for a window of unreleased messages, each of at most half a window. */
    int (*reserve)(roundel_link *link, const int *peers, int count, int channel, size_t bytes,
                   roundel_room *room, roundel_fault *fault);
    void (*commit)(roundel_link *link, const int *peers, int count, int channel, size_t bytes);
    /* Finds the oldest message from `peer`, which stays in place until release(). */
    int (*peek)(roundel_link *link, int peer, int channel, const void **message,
                roundel_fault *fault);
    void (*release)(roundel_link *link, int peer, int channel);

    /* Waiting. To sleep, the core calls arm(), tries all its work once more, calls poll(), and
     * blocks on the descriptor if none of that made progress. It calls disarm() afterwards. */

    /* Does background work. Nonzero if a call that had to wait may now succeed. May be NULL. */
    int (*poll)(roundel_link *link);
    /* Returns a descriptor that turns readable when a call that had to wait may succeed. */
    int (*arm)(roundel_link *link);
    void (*disarm)(roundel_link *link);
} roundel_transport;

#ifdef __cplusplus
}
#endif

#endif
