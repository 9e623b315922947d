/* A queue of cache lines in shared memory, with one writer and one reader. The functions are
 * inline because every message passes through them. */
#ifndef SHM_RING_H
#define SHM_RING_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "macros.h"

enum {
    /* This many cells hold the announcements of a thousand tensors. */
    RING_CELLS = 256,
    CELL_PAYLOAD = CACHE_LINE - 8,
    /* Processors fetch cache lines in pairs, so data with different writers is this far apart. */
    LINE_PAIR = 2 * CACHE_LINE
};

/* A reader that finds the stamp has the payload already, in the same cache line. */
typedef struct ring_cell {
    /* The low bits of the number of cells ever written to the ring, this one included. */
    _Atomic uint32_t stamp;
    /* On the control channel, the payload's length. On a data channel, where the message is. */
    uint32_t detail;
    unsigned char payload[CELL_PAYLOAD];
} ring_cell;

typedef struct ring {
    alignas(LINE_PAIR) _Atomic uint64_t consumed;
    alignas(LINE_PAIR) ring_cell cells[RING_CELLS];
} ring;

/* This rank's positions in the two rings that it has with a peer on one channel. It is private to
 * the process. */
typedef struct ring_pair {
    ring *out;
    ring *in;
    uint64_t written;
    /* A copy of the peer's `consumed`, because reading the original costs a cache miss. */
    uint64_t acknowledged;
    uint64_t read;
    /* How much of the next control cell has been read. */
    uint32_t offset;
} ring_pair;

/* Takes the ring's page faults now. Each costs as much as dozens of small operations. */
static inline void ring_prefault(const ring *self)
{
    for (size_t i = 0; i < RING_CELLS; i++)
        (void)atomic_load(&self->cells[i].stamp);
}

/* Writing */

static inline bool ring_has_free_cell(ring_pair *self)
{
    if (self->written - self->acknowledged == RING_CELLS)
        self->acknowledged = atomic_load(&self->out->consumed);
    return self->written - self->acknowledged < RING_CELLS;
}

static inline ring_cell *ring_next_free_cell(const ring_pair *self)
{
    return &self->out->cells[self->written % RING_CELLS];
}

static inline void ring_publish(ring_pair *self, uint32_t detail)
{
    ring_cell *filled = ring_next_free_cell(self);

    filled->detail = detail;
    atomic_store_explicit(&filled->stamp, (uint32_t)++self->written, memory_order_release);
}

/* Fills and publishes the next free cell. Returns how many of the bytes it took. */
static inline size_t ring_write_cell(ring_pair *self, const char *bytes, size_t length)
{
    size_t taken = MIN(length, CELL_PAYLOAD);

    memcpy(ring_next_free_cell(self)->payload, bytes, taken);
    ring_publish(self, (uint32_t)taken);
    return taken;
}

static inline bool ring_peer_has_consumed(ring_pair *self, uint64_t cells)
{
    if (self->acknowledged < cells)
        self->acknowledged = atomic_load(&self->out->consumed);
    return self->acknowledged >= cells;
}

/* Reading */

/* Returns NULL if the peer has written no more. */
static inline const ring_cell *ring_next_full_cell(const ring_pair *self)
{
    ring_cell *next = &self->in->cells[self->read % RING_CELLS];

    return atomic_load(&next->stamp) == (uint32_t)(self->read + 1) ? next : NULL;
}

/* Moves past the next full cell, and returns its detail. */
static inline uint32_t ring_pop(ring_pair *self)
{
    return self->in->cells[self->read++ % RING_CELLS].detail;
}

/* Takes up to `capacity` of the bytes that ring_write_cell() wrote. Returns how many it took. */
static inline size_t ring_read_bytes(ring_pair *self, char *to, size_t capacity)
{
    const ring_cell *next;
    size_t done = 0;

    while (done < capacity && (next = ring_next_full_cell(self)) != NULL) {
        size_t length = MIN(capacity - done, next->detail - self->offset);

        memcpy(to + done, next->payload + self->offset, length);
        done += length;
        self->offset += (uint32_t)length;
        if (self->offset == next->detail) {
            self->offset = 0;
            self->read++;
        }
    }
    return done;
}

/* Lets the peer reuse the cells that have been read, and the outbox memory that they refer to. */
static inline void ring_acknowledge(ring_pair *self)
{
    atomic_store_explicit(&self->in->consumed, self->read, memory_order_release);
}

#endif
