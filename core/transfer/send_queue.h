/* Sends that wait for room in a stream. A step queues its sends and moves on, so that two ranks
 * with full sockets still read each other. */
#ifndef TRANSFER_SEND_QUEUE_H
#define TRANSFER_SEND_QUEUE_H

#include "io_cursor.h"

typedef struct pending_send {
    io_cursor cursor;
    int peer;
    int64_t tick;
} pending_send;

/* Oldest first. */
typedef ARRAY(pending_send) send_queue;

/* Sends what the links take now, each peer's in order. Returns the bytes, or -1 with a fault. */
int64_t send_queue_flush(send_queue *self, const routes *routes, int channel, roundel_fault *fault);

/* Whether everything that was queued up to and in `tick` has gone. */
static inline bool send_queue_has_sent(const send_queue *self, int64_t tick)
{
    return self->count == 0 || self->items[0].tick > tick;
}

#endif
