/* Measures how long a key waits from its first announcement to its last, without reading a clock.
 *
 * The owner passes on the time whenever it has read it for reasons of its own. A wait begins at the
 * first such time after the announcement, and ends at the latest before the last announcement. So
 * one may come out too short, and never too long. */
#ifndef NEGOTIATION_WAIT_TIMER_H
#define NEGOTIATION_WAIT_TIMER_H

#include "ready_entry.h"

/* All zeros is a new one. */
typedef struct wait_timer {
    double now;
    /* The entries that have been opened since then. They outlive the timer's last call. */
    ready_entry *undated;
} wait_timer;

void wait_timer_advance(wait_timer *self, double elapsed);

void wait_timer_start(wait_timer *self, ready_entry *opened);

/* Returns microseconds. A child that is late with many keys at once is waited for only once, so the
 * time before its `counted_until` is left out, and that moves on. */
uint64_t wait_timer_stop(const wait_timer *self, const ready_entry *complete,
                         double *counted_until);

#endif
