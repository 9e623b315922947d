/* Sorts agreed operations into batches of like ones. */
#ifndef NEGOTIATION_FUSION_H
#define NEGOTIATION_FUSION_H

#include "ready_entry.h"

typedef struct bin {
    /* NULL if it takes no more. */
    const scope *scope;
    op_params params;
    int64_t bytes;
    size_t age;
    ready_queue entries;
} bin;

typedef struct fusion {
    /* The caller empties it. */
    ARRAY(bin) bins;
} fusion;

/* A batch grows to at most `threshold` bytes; with 0, the ready entry stays alone. False if memory
 * ran out. */
bool fusion_add(fusion *self, ready_entry *ready, const op_params *params, int64_t bytes,
                int64_t threshold);

/* How many bins, from the oldest on, gain nothing by waiting for a device that is busy. */
size_t fusion_count_due_on_device(const fusion *self, int64_t threshold);
void fusion_drop_first(fusion *self, size_t count);

/* Orders the bins by priority, and then by their first operations. */
void fusion_sort(fusion *self);

#endif
