/* What turns a trainer into a data-parallel one. Every rank makes the same calls. A function that
 * returns false has said why. */
#ifndef PARALLEL_H
#define PARALLEL_H

#include <roundel/roundel.h>

#include <stdbool.h>

#include "network.h"

typedef struct share {
    int first;
    int count;
} share;

/* This rank's part of `total` items. Parts differ by at most one item, and may be empty. */
share parallel_share(const roundel_group *group, int total);

/* Gives every rank the weights of rank 0. */
bool parallel_broadcast_weights(roundel_group *group, network *net);

/* Runs the backward pass on this rank's share of `batch` images, and leaves every rank with the
 * mean gradient of them all. */
bool parallel_backward(roundel_group *group, network *net, int batch);

/* Replaces `value` by its sum over the ranks. */
bool parallel_sum(roundel_group *group, const char *name, double *value);

/* Passes on what Roundel has to say about a failure. */
bool succeeded(roundel_status status);

#endif
