/* Sorts indices of the rows of the batch's one table, in slices. */
#ifndef COLLECTIVES_INDEX_SORT_H
#define COLLECTIVES_INDEX_SORT_H

#include "batch.h"

typedef struct lookup {
    int64_t index;
    int64_t position;
} lookup;

typedef struct sorted_indices {
    /* Every index with its place in the input. Equal ones keep their order. */
    const lookup *all;
    int64_t *distinct;
    int64_t distinct_count;
} sorted_indices;

typedef struct sort_request {
    const int64_t *indices;
    int64_t count;
    /* The rest of the phase. The result's arrays last as long as the batch. */
    bool (*then)(batch *self, pass *out, sorted_indices result, void *user);
    void *user;
} sort_request;

/* It ends a phase, as batch_loop() does. False if memory ran out. */
bool index_sort(batch *self, pass *out, sort_request wanted);

#endif
