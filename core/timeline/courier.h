/* Carries every rank's notes along negotiation's tree to rank 0, so ranks need no common disk.
 *
 *   RECORD    on             Downwards. Start, or stop and say RECORDED.
 *   CLOCK     time           Upwards. The parent sends it back, followed by its own.
 *   NOTES     rank lead ...  Upwards. The receiver's clock is `lead` ahead of that rank's.
 *   RECORDED                 Upwards. No more will come from here or below.
 *
 * It is for the engine's holder, unless it says otherwise. */
#ifndef TIMELINE_COURIER_H
#define TIMELINE_COURIER_H

#include "negotiation/negotiator.h"
#include "recorder.h"
#include "scribe.h"

typedef enum courier_stage {
    COURIER_IDLE,
    COURIER_CARRYING,
    COURIER_DRAINING
} courier_stage;

typedef struct courier {
    negotiator *negotiator;
    recorder *recorder;
    courier_stage stage;
    buffer satchel;

    /* How far the parent's clock is ahead, by the quickest round trip of late. */
    double lead;
    double round_trip;
    int soundings_left;
    bool knows_lead;

    /* On rank 0, any thread sets these. The courier clears the first as it ends that scribe. */
    _Atomic(scribe *) scribe;
    atomic_bool is_asked_to_stop;
} courier;

void courier_free(courier *self);

/* Only before the first turn, and on all ranks alike. */
void courier_start_at_once(courier *self);

/* For any thread of rank 0. They take effect at the next turn. */

static inline void courier_ask_to_start(courier *self, scribe *scribe)
{
    atomic_store(&self->is_asked_to_stop, false);
    atomic_store(&self->recorder->is_on, true);
    atomic_store(&self->scribe, scribe);
}

static inline void courier_ask_to_stop(courier *self)
{
    atomic_store(&self->is_asked_to_stop, true);
}

static inline bool courier_has_work(const courier *self)
{
    return self->stage != COURIER_IDLE || self->negotiator->has_notes ||
           atomic_load_explicit(&self->scribe, memory_order_relaxed) != NULL;
}

typedef enum courier_outlook {
    GOING_ON,
    /* No more batches will run. */
    ENDING,
    /* No more messages will pass. */
    ENDED
} courier_outlook;

/* True if it did anything. A tick is when to send whatever there is. */
bool courier_turn(courier *self, courier_outlook outlook, bool is_tick);

/* Whether closing the links now would lose notes. */
bool courier_needs_links(const courier *self);

#endif
