/* Carries every rank's events along the control tree to rank 0, so ranks need no common disk.
 *
 *   RECORD    on               Downwards. Start, or stop and say RECORDED.
 *   CLOCK     time             Upwards. The parent sends it back, followed by its own.
 *   EVENTS    rank offset ...  Upwards. The receiver's clock is `offset` ahead of that rank's.
 *   RECORDED                   Upwards. No more will come from here or below.
 *
 * It is for the engine's holder, unless it says otherwise. */
#ifndef TRACE_COLLECTOR_H
#define TRACE_COLLECTOR_H

#include "control/control.h"
#include "recorder.h"
#include "writer.h"

typedef enum collector_stage {
    COLLECTOR_IDLE,
    COLLECTOR_RECORDING,
    COLLECTOR_DRAINING
} collector_stage;

typedef struct collector {
    control *control;
    recorder *recorder;
    collector_stage stage;
    buffer own_events;
    /* For each child: it has yet to say RECORDED. */
    bool *owes_events;

    /* How far the parent's clock is ahead, by the quickest round trip of late. */
    double clock_offset;
    double round_trip;
    int probes_left;
    bool knows_clock_offset;

    /* On rank 0, any thread sets these. The collector clears the first as it ends that writer. */
    _Atomic(trace_writer *) trace_writer;
    atomic_bool is_asked_to_stop;
} collector;

/* False if memory ran out; free it all the same. */
bool collector_init(collector *self, control *control, recorder *recorder);
void collector_free(collector *self);

/* Only before the first turn, and on all ranks alike. */
void collector_start_at_once(collector *self);

/* For any thread of rank 0. They take effect at the next turn. */

static inline void collector_ask_to_start(collector *self, trace_writer *trace_writer)
{
    atomic_store(&self->is_asked_to_stop, false);
    atomic_store(&self->recorder->is_on, true);
    atomic_store(&self->trace_writer, trace_writer);
}

static inline void collector_ask_to_stop(collector *self)
{
    atomic_store(&self->is_asked_to_stop, true);
}

static inline bool collector_has_work(const collector *self)
{
    return self->stage != COLLECTOR_IDLE || self->control->has_trace_messages ||
           atomic_load_explicit(&self->trace_writer, memory_order_relaxed) != NULL;
}

typedef enum group_phase {
    GROUP_RUNNING,
    /* No more batches will run. */
    GROUP_ENDING,
    /* No more messages will pass. */
    GROUP_ENDED
} group_phase;

/* True if it did anything. A tick is when to send whatever there is. */
bool collector_turn(collector *self, group_phase phase, bool is_tick);

/* Whether closing the links now would lose events. */
bool collector_needs_links(const collector *self);

#endif
