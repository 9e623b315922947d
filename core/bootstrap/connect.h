/* The other ranks' side of forming the star. Ranks start in any order, so it keeps trying. */
#ifndef BOOTSTRAP_CONNECT_H
#define BOOTSTRAP_CONNECT_H

#include "locator.h"
#include "star.h"

/* Blocks until rank 0 says that all ranks are there, or ROUNDEL_START_TIMEOUT has passed. */
roundel_status connect_to_rank_0(star *star, locator *locator, roundel_fault *fault);

#endif
