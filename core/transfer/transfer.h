/* Runs any schedule, over streams and shared memory alike. It never blocks. */
#ifndef TRANSFER_TRANSFER_H
#define TRANSFER_TRANSFER_H

#include "scratch.h"
#include "send_queue.h"

typedef enum outcome {
    OUTCOME_BROKEN = -1,
    OUTCOME_WAITING = 0,
    OUTCOME_DONE = 1
} outcome;

/* Where one source of the current step has its data. */
typedef struct arrival {
    io_cursor cursor;
    bool mapped;
} arrival;

typedef struct transfer {
    const routes *routes;
    int channel;
    pass pass;

    ARRAY(arrival) arrivals;
    ARRAY(operand) operands;
    send_queue sends;
    scratch scratch;

    /* Unless it is 0, the pass is a swap, and this is its factor. */
    double swap_factor;
    int64_t tick;
    size_t position;
    bool tick_begun;
    bool step_begun;
    /* The pass has sent something through a stream. */
    bool has_streamed;
    /* Set whenever anything moves. The caller clears it. */
    bool moved;

    uint64_t sent_bytes;
    uint64_t network_bytes;
} transfer;

void transfer_free(transfer *self);

/* Empties the pass, for the caller to fill in. */
pass *transfer_prepare(transfer *self);

/* Begins the pass. False if memory ran out, now or while its schedule was built. */
bool transfer_start(transfer *self);

static inline void transfer_count_sent(transfer *self, int peer, size_t bytes)
{
    self->sent_bytes += bytes;
    self->network_bytes += routes_is_near(self->routes, peer) ? 0 : bytes;
}

/* Does at most one tick's work. After OUTCOME_BROKEN the channel is of no further use. */
outcome transfer_advance(transfer *self, roundel_fault *fault);

#endif
