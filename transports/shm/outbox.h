/* The allocator for a rank's outbox on one data channel. An outbox is a circular buffer in shared
 * memory, to which a message is written once, however many peers read it.
 *
 * Positions count bytes since the start, and wrap only when they are turned into offsets. */
#ifndef SHM_OUTBOX_H
#define SHM_OUTBOX_H

#include <stdlib.h>

#include "peers.h"

enum {
    /* Two ticks make four references for each peer, and more where hosts are uneven. */
    REFERENCES_PER_RANK = 16,
    /* To find that the outbox is empty costs a cache miss for each reader. */
    REWIND_BYTES = 4 << 10
};

/* One reader's reference to a message, which lasts until it has consumed this many cells. */
typedef struct outbox_reference {
    uint64_t start;
    const shm_peer *reader;
    uint64_t cells;
} outbox_reference;

typedef struct outbox {
    uint64_t head;
    /* A circular queue, with the oldest reference first. */
    outbox_reference *references;
    uint64_t references_made;
    uint64_t references_dropped;
    uint32_t reference_capacity;
    uint32_t bytes;
} outbox;

/* Returns false if memory ran out. */
static inline bool outbox_init(outbox *self, size_t bytes, int largest_host)
{
    self->bytes = (uint32_t)bytes;
    self->reference_capacity = RING_CELLS + (uint32_t)largest_host * REFERENCES_PER_RANK;
    self->references = calloc(self->reference_capacity, sizeof(outbox_reference));
    return self->references != NULL;
}

static inline void outbox_free(outbox *self)
{
    free(self->references);
}

/* Where the next message would begin. A message never wraps round the end. */
static inline uint64_t outbox_next_start(const outbox *self, size_t bytes)
{
    size_t until_end = self->bytes - self->head % self->bytes;

    return self->head + (bytes <= until_end ? 0 : until_end);
}

static inline uint32_t outbox_offset(const outbox *self, uint64_t position)
{
    return (uint32_t)(position % self->bytes);
}

static inline bool outbox_drop_oldest(outbox *self, int channel)
{
    const outbox_reference *oldest =
        &self->references[self->references_dropped % self->reference_capacity];

    if (!ring_peer_has_consumed(&oldest->reader->rings[channel], oldest->cells) &&
        !oldest->reader->lost)
        return false;
    self->references_dropped++;
    return true;
}

static inline bool outbox_is_empty(outbox *self, int channel)
{
    while (self->references_dropped < self->references_made && outbox_drop_oldest(self, channel))
        continue;
    return self->references_dropped == self->references_made;
}

/* Drops only the references that are in the message's way, since looking at one can cost a cache
 * miss. A lost reader holds nothing. */
static inline bool outbox_make_room(outbox *self, int channel, int readers, size_t bytes)
{
    /* The start is likelier to be in the caches, and in every reader's address translations. */
    if (outbox_offset(self, self->head) >= REWIND_BYTES && outbox_is_empty(self, channel))
        self->head = ROUND_UP(self->head, self->bytes);

    uint64_t end = outbox_next_start(self, bytes) + bytes;

    while (self->references_dropped < self->references_made) {
        const outbox_reference *oldest =
            &self->references[self->references_dropped % self->reference_capacity];
        uint64_t needed = self->references_made - self->references_dropped + (uint64_t)readers;

        if (end - oldest->start <= self->bytes && needed <= self->reference_capacity)
            break;
        if (!outbox_drop_oldest(self, channel))
            return false;
    }
    return true;
}

/* Takes the room that outbox_make_room() has found, and returns its position. */
static inline uint64_t outbox_allocate(outbox *self, size_t bytes)
{
    uint64_t start = outbox_next_start(self, bytes);

    self->head = start + ROUND_UP(bytes, CACHE_LINE);
    return start;
}

/* Keeps the message at `start` until the reader has consumed the cell last published to it. */
static inline void outbox_add_reference(outbox *self, uint64_t start, const shm_peer *reader,
                                        int channel)
{
    self->references[self->references_made++ % self->reference_capacity] =
        (outbox_reference){start, reader, reader->rings[channel].written};
}

#endif
