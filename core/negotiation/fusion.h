/* Sorts agreed operations into batches of like ones. */
#ifndef NEGOTIATION_FUSION_H
#define NEGOTIATION_FUSION_H

#include "tally.h"

typedef struct bin {
    treatment treatment;
    int64_t bytes;
    tally_queue tallies;
} bin;

typedef struct fusion {
    /* A batch grows to at most this many bytes. 0 turns fusion off. */
    int64_t threshold;
    /* In the order of their first operations. The caller empties it. */
    ARRAY(bin) bins;
} fusion;

/* False if memory ran out. */
bool fusion_add(fusion *self, tally *tally, const treatment *treatment, int64_t bytes);

#endif
