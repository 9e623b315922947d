/* Everything about an operation on which the ranks must agree. */
#ifndef MODEL_SIGNATURE_H
#define MODEL_SIGNATURE_H

#include "vocabulary.h"

/* 128 TiB: past any machine's memory, and far from overflow when sizes are added up. */
#define MAX_TENSOR_BYTES ((int64_t)1 << 47)

/* What is done to a tensor. Fields that its collective ignores hold their defaults. */
typedef struct treatment {
    roundel_collective collective;
    roundel_dtype dtype;
    roundel_reduction reduction;
    int root;
    double prescale;
    double postscale;
} treatment;

typedef struct signature {
    treatment treatment;
    int dimensions;
    const int64_t *shape;
} signature;

/* The product of the shape. -1 if an extent is negative, or if it exceeds MAX_TENSOR_BYTES. */
int64_t signature_count(const signature *self);

/* Whether two operations can share a batch. */
bool treatments_fuse(const treatment *a, const treatment *b);

#endif
