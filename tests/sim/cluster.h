/* A whole job on one thread. A rank gets a turn only when something has woken it, so an engine that
 * says it can only wait when it has work left brings the job to a halt. */
#ifndef SIM_CLUSTER_H
#define SIM_CLUSTER_H

#include "node.h"

typedef struct cluster {
    topology topology;
    rng rng;
    event_queue event_queue;
    network network;
    node **nodes;
    /* Until then, a rank is still busy with its last turn. */
    int64_t *resumes;
    int64_t turns;
} cluster;

/* What the ranks run. Either function may be NULL. */
typedef struct program {
    void (*before_turn)(void *state, int rank);
    void (*after_turn)(void *state, int rank);
    void *state;
} program;

/* Takes over the topology. `self` must not move afterwards. */
void cluster_open(cluster *self, topology topology, rng rng, conditions conditions, tuning tuning);
void cluster_free(cluster *self);

/* Wakes every rank, and returns when all are asleep and nothing is on its way. */
void cluster_run(cluster *self, program program);

#endif
