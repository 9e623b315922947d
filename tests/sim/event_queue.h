/* The virtual clock. It jumps from one wake-up to the next. All zeros is a new one. */
#ifndef SIM_EVENT_QUEUE_H
#define SIM_EVENT_QUEUE_H

#include <stddef.h>
#include <stdint.h>

typedef struct wakeup {
    int64_t time;
    /* Breaks ties, first come first served. */
    uint64_t serial;
    int rank;
} wakeup;

typedef struct event_queue {
    int64_t now;
    uint64_t serials;
    /* A binary heap, with the earliest first. */
    wakeup *wakeups;
    size_t count;
    size_t capacity;
} event_queue;

void event_queue_wake(event_queue *self, int rank, int64_t time);

/* Moves the clock to the next wake-up, and returns its rank. -1 if there is none. */
int event_queue_advance(event_queue *self);

void event_queue_free(event_queue *self);

#endif
