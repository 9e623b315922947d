/* Where one rank's time goes. The totals are always kept, and events only while a timeline is on.
 */
#ifndef TRACE_RECORDER_H
#define TRACE_RECORDER_H

#include <pthread.h>
#include <roundel/roundel.h>
#include <stdatomic.h>

#include "event.h"
#include "submit_clock.h"
#include "tensor_table.h"

/* Seconds so far. */
typedef struct totals {
    double blocked;
    /* The part of that in which data was moving. It grows only while a timeline is on. */
    double transfer;
    double input;
} totals;

typedef struct recorder {
    atomic_bool is_on;
    /* There are enough events to be worth sending. */
    atomic_bool is_full;
    _Atomic double blocked_seconds;

    /* For recorder_block() and recorder_unblock(), whose caller has a lock of its own. */
    int reasons;
    double blocked_since;
    double transfer_then;
    submit_clock submit_clock;

    /* Only for the engine's holder. */
    bool is_transferring;
    tensor_table tensors;

    pthread_mutex_t mutex;
    buffer events;
    uint64_t lost_bytes;
    totals totals;
    /* When the latest step began or ended. */
    totals at_step;
    double input_before_step;
    double step_ended;
    /* How long the lanes were busy before the present stretch, and when that began, or 0. */
    double transferred;
    double transferring_since;
} recorder;

#define RECORDER_INIT                                                                              \
    {                                                                                              \
        .mutex = PTHREAD_MUTEX_INITIALIZER                                                         \
    }

void recorder_free(recorder *self);

static inline bool recorder_is_on(const recorder *self)
{
    return atomic_load_explicit(&self->is_on, memory_order_relaxed);
}

/* Swaps an empty buffer for the events so far. Any thread. */
void recorder_take(recorder *self, buffer *empty);

/* A rank is blocked while there is some reason: a thread that waits, or an operation that says so.
 * One that submits is still at work, so that starts the count again. */
void recorder_block(recorder *self, int more_reasons, bool has_submitted);
void recorder_unblock(recorder *self);

/* Turns it off, so that a later timeline starts from nothing. For the engine's holder. */
void recorder_stop(recorder *self);

/* Any thread. */
void recorder_begin_span(recorder *self, roundel_span_kind kind);
void recorder_end_span(recorder *self, roundel_span_kind kind, const char *name, double start);

/* It drops the event unless it is on. Any thread. */
void recorder_add(recorder *self, const trace_event *event);

/* For the engine's holder. */
void recorder_watch_lanes(recorder *self, bool is_transferring);

#endif
