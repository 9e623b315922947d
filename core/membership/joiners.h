/* The processes that have asked to join the job. Each keeps asking for as long as it waits. */
#ifndef MEMBERSHIP_JOINERS_H
#define MEMBERSHIP_JOINERS_H

#include "message.h"

typedef struct joiner {
    node node;
    double first_asked;
    double last_asked;
} joiner;

/* All zeros is empty. */
typedef struct joiners {
    joiner items[MAX_MEMBERS];
    int count;
    /* When one last asked that had not asked before. */
    double last_arrival;
} joiners;

/* Of two with one slot, the newer stays. The other has died, or is left over from an earlier job.
 */
void joiners_add(joiners *self, const node *asking, double waited, double now);

/* When the one that has waited longest began to, or INFINITY. */
double joiners_earliest(const joiners *self, double now);

/* One that has been admitted, and then dies, must not seem to be waiting still. */
void joiners_remove_members(joiners *self, const membership *members);

/* Counts up to `limit` that still wait and that `members` could admit, and writes them unless `out`
 * is NULL. `members` is NULL for a job that has yet to be created. */
int joiners_list(const joiners *self, const membership *members, double now, node *out, int limit);

#endif
