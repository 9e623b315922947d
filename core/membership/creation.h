/* When the process with RANK 0 may create a job. It may be a restart, whose job runs on elsewhere,
 * so it starts as a joiner like any other, and collects the others' requests meanwhile. Like
 * consensus, this is pure. */
#ifndef MEMBERSHIP_CREATION_H
#define MEMBERSHIP_CREATION_H

#include "consensus.h"

typedef struct creation_rules {
    /* WORLD_SIZE and ROUNDEL_MIN_RANKS. */
    int size;
    int min_ranks;
    /* Since when it has listened where a running job would announce itself, or INFINITY. */
    double listening_since;
    /* It is known that no job runs. */
    bool is_first_start;
    /* A joiner that began to ask before this may be left over from an earlier job. */
    double leftovers_began_by;
} creation_rules;

bool creation_is_due(const consensus *state, const creation_rules *rules);

/* The processes that a new job would have, this one included. */
int creation_count_present(const consensus *state);

/* Whether a job has been heard from lately enough to count as running. */
bool creation_knows_of_job(const consensus *state);

#endif
