#ifndef TRANSFER_PASS_H
#define TRANSFER_PASS_H

#include "backup.h"
#include "schedule/schedule.h"
#include "send_queue.h"

/* One run of a schedule over some memory. */
typedef struct pass {
    schedule schedule;
    reducer reducer;
    view input;
    view output;
    /* Of the inputs that have error feedback. It is empty, or has holes for the others. */
    view residual;
    /* It is best written past the caches. */
    bool output_is_cold;
    /* These go ahead of all that the schedule sends. */
    send_queue headers;
    /* If set, each of the chunks is saved before the tick that first works on it. */
    backup *backup;
    stripe chunks;
} pass;

#endif
