/* Rank 0's side of forming the star. Each rank claims its number, the job's size and the
 * milliseconds that it has waited in the handshake, and is told whether it is admitted. It is told
 * again once all ranks are there. */
#ifndef BOOTSTRAP_ACCEPT_H
#define BOOTSTRAP_ACCEPT_H

#include "locator.h"
#include "star.h"

/* Blocks until every other rank is attached, or ROUNDEL_START_TIMEOUT has passed. */
roundel_status accept_ranks(star *star, locator *locator, roundel_fault *fault);

#endif
