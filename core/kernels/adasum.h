/* Adasum's arithmetic, in float64. */
#ifndef KERNELS_ADASUM_H
#define KERNELS_ADASUM_H

#include "kernels.h"
#include "model/signature.h"

typedef struct dot_products {
    double left_left;
    double left_right;
    double right_right;
} dot_products;

enum {
    /* Separate sums, in a fixed order, which the compiler can keep in one vector. */
    ADASUM_LANES = 4
};

/* Dot products that are being added up. They start out as zeros. */
typedef struct running_products {
    double sums[3][ADASUM_LANES];
    int64_t count;
} running_products;

/* Adds the next elements of two tensors. Where the tensors are cut makes no difference. */
void adasum_measure(running_products *self, const double *left, const double *right, int64_t count);
void adasum_total(const running_products *self, dot_products *out);

/* Combines a part of two tensors into `left`, given the products of the whole tensors. */
void adasum_combine(double *left, const double *right, int64_t count, const dot_products *products);

/* From the op params' dtype with its prescale, and to it with its postscale. */
void adasum_load(double *out, const void *in, int64_t count, const kernel_set *kernels,
                 const op_params *params);
void adasum_store(void *out, const double *in, int64_t count, const kernel_set *kernels,
                  const op_params *params);

#endif
