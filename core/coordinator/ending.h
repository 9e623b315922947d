/* How a group ends. Whoever leaves, or finds a peer lost, asks the sequencer to close, and it sends
 * the first reason that it hears to everyone. Batches that were planned before then still run. A
 * rank closes its links once they have finished or broken, which breaks any batch that waits for
 * it in turn. So every rank stops, and all give the same cause. */
#ifndef COORDINATOR_ENDING_H
#define COORDINATOR_ENDING_H

#include "engine.h"

/* For each turn once the group has a cause. True if anything moved. */
bool ending_turn(engine *self);

/* For each tick. It gives up on frozen neighbours, and on an ending that has stood still. */
void ending_tick(engine *self, double elapsed);

#endif
