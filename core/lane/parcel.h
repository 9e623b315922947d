/* Bytes on their way through a stream, to or from either plain memory or a view. */
#ifndef LANE_PARCEL_H
#define LANE_PARCEL_H

#include "routes.h"
#include "view.h"

typedef struct parcel {
    view *view; /* NULL for plain memory. */
    char *data;
    /* What is still to move, as positions in the view or from `data`. */
    int64_t position;
    int64_t end;
} parcel;

typedef enum direction {
    SENDING,
    RECEIVING
} direction;

static inline bool parcel_is_done(const parcel *self)
{
    return self->position == self->end;
}

/* Moves what the link takes or has now. Returns the bytes moved, or -1 with a fault. */
int64_t parcel_move(parcel *self, direction way, const routes *routes, int peer, int channel,
                    roundel_fault *fault);

#endif
