/* Bytes on their way through a stream, to or from either plain memory or a view. */
#ifndef TRANSFER_IO_CURSOR_H
#define TRANSFER_IO_CURSOR_H

#include "macros.h"
#include "routes.h"
#include "view.h"

typedef struct io_cursor {
    view *view; /* NULL for plain memory. */
    char *data;
    /* Positions in the view, or from `data`. Padding follows `end`. */
    int64_t start;
    int64_t end;
    int64_t moved;
} io_cursor;

typedef enum direction {
    SENDING,
    RECEIVING
} direction;

static inline bool io_cursor_is_done(const io_cursor *self)
{
    return self->moved == ROUND_UP(self->end - self->start, STREAM_ALIGNMENT);
}

/* Moves what the link takes or has now. Returns the bytes moved, or -1 with a fault. A server that
 * is lost takes everything and delivers nonsense, so that the ranks come to the end of their pass.
 */
int64_t io_cursor_move(io_cursor *self, direction way, const routes *routes, int peer, int channel,
                       roundel_fault *fault);

#endif
