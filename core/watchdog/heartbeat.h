/* Exchanges a heartbeat with each neighbour at every tick, and notices one that falls silent.
 *
 * On its way up the tree a heartbeat stands for all ranks below, so rank 0 learns that something is
 * wrong at no further cost to a healthy job. */
#ifndef WATCHDOG_HEARTBEAT_H
#define WATCHDOG_HEARTBEAT_H

#include "control/control.h"
#include "health_messages.h"
#include "options/options.h"

typedef struct heartbeats {
    control *control;
    const options *options;
    double period;
    /* One for each neighbour. */
    struct peer_health *peers;
    /* How often one has been reported as silent. */
    uint64_t silences;
} heartbeats;

/* False if memory ran out; free it all the same. */
bool heartbeats_init(heartbeats *self, control *control, const options *options, double period);
void heartbeats_free(heartbeats *self);

/* `index` is a neighbour's. */
void heartbeats_receive(heartbeats *self, int index, reader *body);

/* Counts the time since the last tick as silence, for each neighbour that has sent nothing. */
void heartbeats_tick(heartbeats *self, double elapsed);

/* Merges this rank's with its children's. */
heartbeat heartbeats_of_subtree(const heartbeats *self, heartbeat own);

/* Returns for how long the whole job has been quiet, as far as is known here. */
double heartbeats_send(heartbeats *self, heartbeat subtree);

/* Whether more messages to that neighbour would only pile up. */
bool heartbeats_are_unanswered(const heartbeats *self, int index);

/* A neighbour that has been silent for too long, with the reason, or NULL. */
neighbour *heartbeats_find_frozen(const heartbeats *self, roundel_fault *why);

#endif
