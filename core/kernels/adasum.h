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

typedef void adasum_kernel(double *left, const double *right, int64_t count,
                           dot_products *products);

/* Writes the products of a part of two tensors. */
adasum_kernel adasum_measure;
/* Combines that part into `left`, given the products of the whole tensors. */
adasum_kernel adasum_combine;

/* From the op params' dtype with its prescale, and to it with its postscale. */
void adasum_load(double *out, const void *in, int64_t count, const kernel_set *kernels,
                 const op_params *params);
void adasum_store(void *out, const double *in, int64_t count, const kernel_set *kernels,
                  const op_params *params);

#endif
