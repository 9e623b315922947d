#ifndef TRANSFER_PASS_H
#define TRANSFER_PASS_H

#include "schedule/schedule.h"
#include "view.h"

/* One run of a schedule over some memory. */
typedef struct pass {
    schedule schedule;
    reducer reducer;
    view input;
    view output;
    /* It is best written past the caches. */
    bool output_is_cold;
} pass;

#endif
