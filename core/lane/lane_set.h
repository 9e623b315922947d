/* All of a rank's lanes, and which of them gives way to which. */
#ifndef LANE_LANE_SET_H
#define LANE_LANE_SET_H

#include "pair_lanes.h"
#include "transfer/arena.h"

typedef struct lane_set {
    lane_config config;
    residual_table residuals;
    arena arena;
    backend backend;
    lane bulk;
    lane urgent;
    lane ordered;
    /* For bulk work that the sequencer has not seen. */
    lane matched;
    pair_lanes pairs;
    double now;

    /* For the owner to take. */
    request_queue completed;
    /* Why the lanes cannot go on. Its status is ROUNDEL_OK while they can. */
    roundel_fault breakage;
} lane_set;

/* `self` must not move afterwards. */
void lane_set_init(lane_set *self, routes *routes, const kernel_set *kernels, algorithm algorithm,
                   backend_config backend);
/* False if memory ran out. */
bool lane_set_use_servers(lane_set *self, server_pool *servers);
void lane_set_free(lane_set *self);

/* Takes whole op groups, in the order to run them. */
void lane_set_add(lane_set *self, request_queue planned[LANE_COUNT]);

/* The time for the history of whatever happens next. */
void lane_set_set_time(lane_set *self, double now);

/* Does a bounded amount of work. OUTCOME_DONE means that something moved. OUTCOME_BROKEN comes only
 * once, and after it nothing moves. */
outcome lane_set_advance(lane_set *self, bool honours_priority);

/* Completes every request with that failure. The links have been halted. */
void lane_set_abort(lane_set *self, const roundel_fault *why);

static inline bool lane_set_is_broken(const lane_set *self)
{
    return self->breakage.status != ROUNDEL_OK;
}

/* Whether a collective that the sequencer planned has yet to leave its lane. */
static inline bool lane_set_has_sequenced(const lane_set *self)
{
    return !lane_is_idle(&self->bulk) || !lane_is_idle(&self->urgent);
}

/* The same for any batch that its ranks have agreed on. */
static inline bool lane_set_has_planned(const lane_set *self)
{
    return lane_set_has_sequenced(self) || !lane_is_idle(&self->matched) ||
           !pair_lanes_are_idle(&self->pairs);
}

static inline bool lane_set_has_ordered(const lane_set *self)
{
    return !lane_is_idle(&self->ordered);
}

/* Whether peers are exchanging data with this rank at the moment. */
static inline bool lane_set_is_transferring(const lane_set *self)
{
    return lane_set_has_planned(self) || lane_set_has_ordered(self) ||
           backend_is_busy(&self->backend);
}

/* Whether it waits for a transport to run a collective, or for the device. */
bool lane_set_awaits_backend(const lane_set *self);

/* Whether it waits for a link to move bytes. */
bool lane_set_awaits_links(const lane_set *self);

/* Adds to the counters that concern batches, memory and links. */
void lane_set_count(const lane_set *self, roundel_counters *counters);

#endif
