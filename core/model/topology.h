/* The members of a job, and where each runs. It is the same on all, and never changes.
 *
 * A member has one of two roles. Ranks have tensors, and are numbered from 0. Reduction servers
 * follow them, and only add up what ranks send. Each counts as a host of its own, after those of
 * the ranks. */
#ifndef MODEL_TOPOLOGY_H
#define MODEL_TOPOLOGY_H

#include <stdbool.h>

#include "text.h"

typedef struct host_name {
    char string[65];
} host_name;

typedef struct topology {
    /* The ranks, and their hosts. */
    int size;
    int host_count;
    /* Each member's host. Hosts are numbered in order of their lowest members. */
    int *hosts;
    host_name *host_names;
    int servers;
} topology;

static inline int topology_members(const topology *self)
{
    return self->size + self->servers;
}

static inline bool topology_is_server(const topology *self, int member)
{
    return member >= self->size && member < topology_members(self);
}

void topology_free(topology *self);

/* `rank 2 (node7)` or `server 0 (node9)`, as a value for a "%s". A number that is no member, as a
 * peer may send, gets no host. */
typedef struct rank_label {
    char string[96];
} rank_label;

rank_label topology_label(const topology *self, int rank);

/* Consecutive ranks. */
typedef struct rank_run {
    int first;
    int count;
} rank_run;

/* Adds `ranks 0-1, 3`, from runs in ascending order, and stays short however many there are. A lone
 * rank gets its host too, unless `self` is NULL. */
void topology_describe_ranks(const topology *self, text *out, const rank_run *runs, size_t count);

#endif
