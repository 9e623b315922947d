/* The local rank that a program is told, and what follows from it.
 *
 * Programs choose their GPU by it, so it counts the ranks of a host that have the same GPUs. Those
 * are all of them, unless containers share the host's network and have each been given their own.
 * Data still goes by the topology, and so through shared memory between such containers. */
#ifndef BOOTSTRAP_LOCAL_PLACE_H
#define BOOTSTRAP_LOCAL_PLACE_H

#include "machine.h"

/* As in roundel_place. */
typedef struct local_place {
    int rank;
    int size;
    int cross_rank;
    int cross_size;
    bool is_homogeneous;
} local_place;

/* `machines` has one for each rank of the topology. False if memory ran out. */
bool local_place_find(const machine *machines, const topology *topology, int rank,
                      local_place *out);

#endif
