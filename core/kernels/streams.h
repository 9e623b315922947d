/* An order in which to go through memory that lies in another core's cache, or in none.
 *
 * A processor prefetches only so far ahead along one stream of addresses, which is too little for
 * such a distance. Four streams at once made a sum between chiplets 1.4 times as fast. */
#ifndef KERNELS_STREAMS_H
#define KERNELS_STREAMS_H

#include <stdbool.h>
#include <stddef.h>

enum {
    STREAM_COUNT = 4,
    /* What each stream moves in its turn. */
    STREAM_PIECE_BYTES = 512,
    /* Streams that are a multiple of this apart would compete for the same sets of the cache. */
    STREAM_ALIAS_BYTES = 4096,
    FEWEST_STREAMED_BYTES = 24 << 10
};

typedef struct streams {
    size_t total;
    size_t stride;
    size_t next;
    /* The piece to work on. */
    size_t offset;
    size_t bytes;
} streams;

static inline streams streams_over(size_t bytes)
{
    size_t stride = bytes / STREAM_COUNT / STREAM_PIECE_BYTES * STREAM_PIECE_BYTES;

    if (bytes < FEWEST_STREAMED_BYTES)
        stride = 0;
    else if (stride % STREAM_ALIAS_BYTES == 0)
        stride -= STREAM_PIECE_BYTES;
    return (streams){bytes, stride, .next = 0};
}

/* Every byte is in exactly one piece. The last piece has what the streams leave over. */
static inline bool streams_next(streams *self)
{
    size_t streamed = STREAM_COUNT * self->stride;

    self->offset = self->next;
    if (self->offset >= streamed) {
        self->bytes = self->total - self->offset;
        self->next = self->total;
        return self->bytes > 0;
    }
    self->bytes = STREAM_PIECE_BYTES;
    self->next += self->stride;
    if (self->next >= streamed)
        self->next =
            self->offset + self->bytes == streamed ? streamed : self->next - streamed + self->bytes;
    return true;
}

#endif
