/* One algorithm on one job: its schedules, and the expressions that it promises. */
#ifndef SIM_PROOF_H
#define SIM_PROOF_H

#include "model/topology.h"
#include "rng.h"

/* X(constant, name) */
#define METHOD_MAP(X)                                                                              \
    X(DOUBLING, "allreduce by doubling")                                                           \
    X(LEADER, "allreduce on a leader")                                                             \
    X(PARTS, "allreduce by parts")                                                                 \
    X(PARTS_TO_ROOT, "reduce by parts")                                                            \
    X(RING, "allreduce by ring")                                                                   \
    X(SCATTER, "direct reduce-scatter")                                                            \
    X(TREE, "broadcast by tree")                                                                   \
    X(RAILS, "gather by rails")                                                                    \
    X(EXCHANGE, "direct exchange")

#define METHOD_CONSTANT(constant, name) constant,
typedef enum method {
    METHOD_MAP(METHOD_CONSTANT) METHOD_COUNT
} method;

typedef struct trial {
    const topology *topology;
    method method;
    /* Sizes are multiples of this many elements. */
    int grain;
    /* The grains in the batch, and in one chunk. */
    int grains;
    int chunk_grains;
    bool compressed;
    bool in_place;
    int root;
    int fan_out;
} trial;

/* Draws any uneven shares with `generator`. False if the method is not meant for such a job. */
bool trial_run(const trial *self, rng *rng);

#endif
