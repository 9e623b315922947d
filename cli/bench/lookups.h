/* The rows of an embedding table that each rank looks up, their gradients, and their right sum.
 * Any rank can work out any other's. */
#ifndef CLI_BENCH_LOOKUPS_H
#define CLI_BENCH_LOOKUPS_H

#include <stdint.h>

typedef struct embedding {
    int64_t rows;
    int width;
    int lookups; /* On each rank. */
    /* Row k, counted from 1, is looked up in proportion to k to the power of minus this. */
    double exponent;
} embedding;

typedef struct lookup {
    int64_t row;
    uint64_t key; /* Decides its gradient. */
} lookup;

/* Writes `table->lookups` of them. */
void lookups_draw(const embedding *table, int seed, int rank, lookup *out);

/* A whole number so small that sums of them are exact in any order. */
float lookup_gradient(const lookup *one, int column);

void lookups_sort(lookup *all, int64_t count);

/* Rows of the table, with their indices. */
typedef struct sparse_tensor {
    int64_t *indices;
    float *values;
    int64_t rows;
} sparse_tensor;

/* The elements in which `got` differs from the sum of all ranks' sorted lookups. A row that is
 * missing, extra or misnumbered is wrong in all of its elements. */
int64_t lookups_count_wrong(const embedding *table, const lookup *all, int64_t count,
                            const sparse_tensor *got);

#endif
