/* Buffers that change owners with their messages.
 *
 * Writing to a line that a peer has read means taking it back first, which between chiplets costs
 * several times as much as moving the data. So the reader keeps the buffer, which is now in its
 * cache, and writes its next message there. Each line then crosses once for each message.
 *
 * Nobody waits for a swap buffer. Where data flows one way they collect at the far end, and the
 * outbox serves until some come back. */
#ifndef SHM_SWAP_BUFFERS_H
#define SHM_SWAP_BUFFERS_H

#include "shared_file.h"

/* The numbers of the buffers that this rank owns on one channel. It is a stack, because the buffer
 * that came last is the likeliest to be in the cache. */
typedef struct swap_buffers {
    uint32_t *numbers;
    size_t count;
} swap_buffers;

/* Starts with the channel's buffers in region `own`. Returns false if memory ran out. */
bool shm_swap_buffers_init(swap_buffers *self, const shared_file *file, size_t own, int channel);
void shm_swap_buffers_free(swap_buffers *self);

static inline uint32_t shm_swap_buffers_top(const swap_buffers *self)
{
    return self->numbers[self->count - 1];
}

static inline uint32_t shm_swap_buffers_pop(swap_buffers *self)
{
    return self->numbers[--self->count];
}

static inline void shm_swap_buffers_push(swap_buffers *self, uint32_t number)
{
    self->numbers[self->count++] = number;
}

#endif
