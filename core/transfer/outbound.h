/* Sends that wait for room in a stream. A step queues its sends and moves on, so that two ranks
 * with full sockets still read each other. */
#ifndef TRANSFER_OUTBOUND_H
#define TRANSFER_OUTBOUND_H

#include "parcel.h"

typedef struct consignment {
    parcel parcel;
    int peer;
    int64_t tick;
} consignment;

/* Oldest first. */
typedef ARRAY(consignment) outbound;

/* Sends what the links take now, each peer's in order. Returns the bytes, or -1 with a fault. */
int64_t outbound_flush(outbound *self, const routes *routes, int channel, roundel_fault *fault);

/* Whether everything that was queued up to and in `tick` has gone. */
static inline bool outbound_has_sent(const outbound *self, int64_t tick)
{
    return self->count == 0 || self->items[0].tick > tick;
}

#endif
