/* The local work of a sparse all-reduce. Each function that takes a pass ends a phase, as
 * batch_loop() does, and goes on to `then` once its result is there. False if memory ran out. */
#ifndef COLLECTIVES_ROWS_H
#define COLLECTIVES_ROWS_H

#include "batch.h"

/* Some rows of a table, in ascending order and each once. */
typedef struct row_list {
    int64_t count;
    int64_t *indices;
    char *values;
} row_list;

/* The batch's one request, with its duplicates added up. */
bool rows_merge_own(batch *self, pass *out, row_list *result, phase *then);

/* Gives the indices that occur in `indices`. */
bool rows_unite(batch *self, pass *out, const int64_t *indices, int64_t count, row_list *result,
                phase *then);

/* How many rows of the list come before `index`. */
int64_t rows_before(const row_list *list, int64_t index);

/* Reduces a list from each member into `result`, whose indices include all of theirs. */
bool rows_reduce(batch *self, pass *out, const row_list *lists, row_list result, phase *then);

#endif
