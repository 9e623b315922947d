/* Where every rank of the job runs. It is the same on all ranks, and never changes. */
#ifndef MODEL_TOPOLOGY_H
#define MODEL_TOPOLOGY_H

#include "text.h"

typedef struct host_name {
    char string[65];
} host_name;

typedef struct topology {
    int size;
    int host_count;
    /* Each rank's host. Hosts are numbered in order of their lowest ranks. */
    int *hosts;
    host_name *host_names;
} topology;

void topology_free(topology *self);

/* `rank 2 (node7)`, as a value for a "%s". A number that is no rank, as a peer may send, gets no
 * host. */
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
