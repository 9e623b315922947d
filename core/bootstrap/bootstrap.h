/* Forms a job: finds the other ranks, learns where each runs, and connects the links. */
#ifndef BOOTSTRAP_BOOTSTRAP_H
#define BOOTSTRAP_BOOTSTRAP_H

#include "lane/routes.h"
#include "machine.h"
#include "options/options.h"

/* The options take on rank 0's algorithm. `routes` refers to `roster`. On failure, only the roster
 * is left to free. */
roundel_status bootstrap(const roundel_config *config, options *options, roster *roster,
                         routes *routes, elbow_room *room, roundel_fault *fault);

#endif
