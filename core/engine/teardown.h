/* How a group ends. Whoever shuts down, or finds a peer lost, asks the sequencer to close, and it
 * sends the first reason that it hears to everyone. Batches that were planned before then still
 * run. A rank closes its links once they have finished or broken, which breaks any batch that waits
 * for it in turn. So every rank stops, and all give the same cause. */
#ifndef ENGINE_TEARDOWN_H
#define ENGINE_TEARDOWN_H

#include "lane/lane_set.h"
#include "matcher.h"
#include "negotiation/negotiator.h"

typedef struct teardown {
    /* The owner sets these first, and the rest starts as zeros. */
    routes *routes;
    negotiator *negotiator;
    lane_set *lanes;
    matcher *matcher;

    /* After a shutdown, the links stay open while the owner sets this. */
    bool keeps_links;
    /* Likewise after the loss of its parent, which leaves a rank no way to tell the others why it
     * goes. They would blame this rank if they noticed it first. */
    bool lingers_after_parent;

    bool is_shutting_down;
    /* The group had ended before that. */
    bool shutdown_was_late;
    /* Its status is ROUNDEL_OK unless the shutdown has failed. */
    roundel_fault shutdown_result;
    /* Seconds for which the group has been ending, with nothing moving. */
    double stalled_for;
    bool is_halted;
    /* The group has ended, and the links are closed. */
    bool is_finished;
} teardown;

/* This rank is done with the group. */
void teardown_shut_down(teardown *self);

/* For each turn once the group has a cause. True if anything moved. */
bool teardown_turn(teardown *self);

/* For each tick. It gives up on an ending that has stood still for `timeout` seconds. */
void teardown_tick(teardown *self, double elapsed, bool has_moved_data, double timeout);

/* Ends the group here and now, without a word to the others, who find this rank lost. */
void teardown_abandon(teardown *self, const roundel_fault *why);

bool teardown_is_lingering(const teardown *self);

#endif
