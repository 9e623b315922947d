/* Mapped messages, for a transport whose peers can see its memory. They replace read() and write()
 * on the data channels, so that the core computes straight from and into that memory.
 *
 * The rules of transport.h apply. They are no part of that ABI, so that they stay free to change.
 */
#ifndef SUPPORT_MAPPING_H
#define SUPPORT_MAPPING_H

#include <roundel/transport.h>

#include <stdbool.h>

/* Where to write a message. */
typedef struct mapped_room {
    void *data;
    /* It is best written with stores that bypass the caches. */
    bool uncached;
} mapped_room;

typedef struct roundel_mapping {
    /* Finds room for one message to all of `peers`. Until commit(), it has no effect. There is
     * room for a window of unreleased messages, each of at most half a window. */
    int (*reserve)(roundel_link *link, const int *peers, int count, int channel, size_t bytes,
                   mapped_room *room, roundel_fault *fault);
    void (*commit)(roundel_link *link, const int *peers, int count, int channel, size_t bytes);
    /* Finds the oldest message from `peer`, which stays in place until release(). */
    int (*peek)(roundel_link *link, int peer, int channel, const void **message,
                roundel_fault *fault);
    void (*release)(roundel_link *link, int peer, int channel);
    /* As release() and then reserve() for that peer, where the room is the message itself, with its
     * contents. False, and without effect, if that cannot be. commit() follows in the same turn. */
    bool (*reuse)(roundel_link *link, int peer, int channel, size_t bytes);
    /* The descriptor of the file behind it, which the link keeps. From 1 TiB on, the file is the
     * core's. It may be NULL. */
    int (*file)(const roundel_link *link);
} mapping;

#endif
