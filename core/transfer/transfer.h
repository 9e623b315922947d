/* The one engine that runs every schedule, over streams and shared memory alike. It never blocks.
 */
#ifndef TRANSFER_TRANSFER_H
#define TRANSFER_TRANSFER_H

#include "schedule/schedule.h"
#include "send_queue.h"

/* One run of a schedule over some memory. */
typedef struct pass {
    schedule schedule;
    reducer reducer;
    view input;
    view output;
    /* It is best written past the caches. */
    bool output_is_cold;
} pass;

typedef enum outcome {
    OUTCOME_BROKEN = -1,
    OUTCOME_WAITING = 0,
    OUTCOME_DONE = 1
} outcome;

/* What a step needs in order to run over this rank's links. */
typedef struct step_layout {
    /* Its targets are sorted: this many in shared memory, and then those behind streams. */
    int mapped_targets;
    /* Two buffers in the scratch memory, for even and odd chunks. */
    size_t buffer_offset;
    size_t buffer_bytes;
} step_layout;

/* Where one source of the current step has its data. */
typedef struct arrival {
    io_cursor cursor;
    bool mapped;
} arrival;

typedef struct transfer {
    const routes *routes;
    int channel;
    pass pass;

    ARRAY(step_layout) layouts;
    ARRAY(arrival) arrivals;
    ARRAY(operand) operands;
    send_queue sends;
    /* What streams deliver for the current step, and then the steps' buffers. */
    char *scratch;
    size_t scratch_bytes;

    int64_t tick;
    size_t position;
    bool step_begun;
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

/* Does at most one tick's work. After OUTCOME_BROKEN the channel is of no further use. */
outcome transfer_advance(transfer *self, roundel_fault *fault);

#endif
