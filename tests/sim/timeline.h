/* The virtual clock. It jumps from one wake-up to the next. All zeros is a new one. */
#ifndef SIM_TIMELINE_H
#define SIM_TIMELINE_H

#include <stddef.h>
#include <stdint.h>

typedef struct wakeup {
    int64_t time;
    /* Breaks ties, first come first served. */
    uint64_t ticket;
    int rank;
} wakeup;

typedef struct timeline {
    int64_t now;
    uint64_t tickets;
    /* A binary heap, with the earliest first. */
    wakeup *wakeups;
    size_t count;
    size_t capacity;
} timeline;

void timeline_wake(timeline *self, int rank, int64_t time);

/* Moves the clock to the next wake-up, and returns its rank. -1 if there is none. */
int timeline_advance(timeline *self);

void timeline_free(timeline *self);

#endif
