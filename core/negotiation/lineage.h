/* One rank's place in the tree that negotiation runs over.
 *
 * A host's lowest rank is the parent of its other ranks, and those leaders form a wide tree with
 * rank 0 at the root. So no rank hears from more than a host and a few dozen others. */
#ifndef NEGOTIATION_LINEAGE_H
#define NEGOTIATION_LINEAGE_H

#include "model/team.h"

typedef struct lineage {
    const roster *roster;
    const team *everyone;
    /* -1 at the root. */
    int parent;
    /* 0 for a leaf. Otherwise the children are this host's ranks, starting with this rank itself,
     * and then the leaders of some other hosts. */
    int child_count;
    int locals;
} lineage;

lineage lineage_of(const roster *roster, const team *everyone);

int lineage_child_rank(const lineage *self, int child);

/* The child that `rank` is, or is below. -1 if there is none. */
int lineage_child_towards(const lineage *self, int rank);

#endif
