/* What Adasum must give. Unlike other reductions, its result at one position depends on the whole
 * tensor, and on which ranks share a host. */
#ifndef CLI_BENCH_ADASUM_H
#define CLI_BENCH_ADASUM_H

#include "fault.h"
#include "pattern.h"

typedef struct adasum_tree {
    /* The ranks are sorted by host, and those of host h begin at `host_starts[h]`. */
    int *ranks;
    int *host_starts;
    int host_count;
    /* This holds one period of the pattern for each level of the tree. */
    double *levels;
} adasum_tree;

/* Every rank calls it. Free the tree whatever the result. */
roundel_status adasum_tree_create(adasum_tree *tree, roundel_group *group, roundel_fault *fault);
void adasum_tree_free(adasum_tree *tree);

/* Checks a tensor of `count` elements, whose inputs start at `position` in the pattern. */
int64_t adasum_count_wrong(const adasum_tree *tree, const trial *test, int64_t position,
                           const void *buffer, int64_t count);

#endif
