/* Bytes on their way through a stream, to or from either plain memory or a view. */
#ifndef TRANSFER_PARCEL_H
#define TRANSFER_PARCEL_H

#include "macros.h"
#include "routes.h"
#include "view.h"

typedef struct parcel {
    view *view; /* NULL for plain memory. */
    char *data;
    /* Positions in the view, or from `data`. Padding follows `end`. */
    int64_t start;
    int64_t end;
    int64_t moved;
} parcel;

typedef enum direction {
    SENDING,
    RECEIVING
} direction;

static inline bool parcel_is_done(const parcel *self)
{
    return self->moved == ROUND_UP(self->end - self->start, STREAM_ALIGNMENT);
}

/* Moves what the link takes or has now. Returns the bytes moved, or -1 with a fault. */
int64_t parcel_move(parcel *self, direction way, const routes *routes, int peer, int channel,
                    roundel_fault *fault);

#endif
