/* One rank's place in the tree that negotiation runs over.
 *
 * A host's lowest rank is the parent of its other ranks, and those leaders form a wide tree with
 * rank 0 at the root. So no rank hears from more than a host and a few dozen others. */
#ifndef CONTROL_TREE_H
#define CONTROL_TREE_H

#include "model/team.h"

typedef struct tree {
    const topology *topology;
    const team *everyone;
    /* -1 at the root. */
    int parent;
    /* 0 for a leaf. Otherwise the children are this host's ranks, starting with this rank itself,
     * and then the leaders of some other hosts. */
    int child_count;
    int locals;
} tree;

tree tree_of(const topology *topology, const team *everyone);

int tree_child_rank(const tree *self, int child);

/* The child that `rank` is, or is below. -1 if there is none. */
int tree_child_towards(const tree *self, int rank);

#endif
