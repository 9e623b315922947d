/* The rows of an embedding table that each rank looks up, their gradients, and their right sum.
 * Any rank can work out any other's. */
#ifndef CLI_BENCH_LOOKUPS_H
#define CLI_BENCH_LOOKUPS_H

#include <stdint.h>

typedef struct embedding {
    int64_t rows;
    int width;
    int lookups; /* Each rank makes this many. */
    /* Row k, counted from 1, is looked up in proportion to k to the power of minus this. */
    double exponent;
} embedding;

typedef struct lookup {
    int64_t row;
    uint64_t key; /* This decides its gradient. */
} lookup;

/* Writes that rank's `table->lookups` lookups to `out`. */
void lookups_draw(const embedding *table, int seed, int rank, lookup *out);

/* Returns a whole number so small that sums of them are exact in any order. */
float lookup_gradient(const lookup *one, int column);

void lookups_sort(lookup *all, int64_t count);

/* Rows of the table, with their indices. */
typedef struct sparse_tensor {
    int64_t *indices;
    float *values;
    int64_t rows;
} sparse_tensor;

/* Counts the elements in which `got` differs from the sum of all ranks' sorted lookups. A row that
 * is missing, extra or misnumbered is wrong in all of its elements. */
int64_t lookups_count_wrong(const embedding *table, const lookup *all, int64_t count,
                            const sparse_tensor *got);

#endif
