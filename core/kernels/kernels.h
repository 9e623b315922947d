/* The element-wise loops, once for each instruction set. Every set gives the same bits.
 *
 * A kernel takes any alignment, and its output may be exactly one of its inputs. */
#ifndef KERNELS_KERNELS_H
#define KERNELS_KERNELS_H

#include <stdbool.h>

#include "model/signature.h"

typedef void convert_kernel(void *out, const void *in, size_t count);
typedef void combine_kernel(void *out, const void *left, const void *right, size_t count);
/* Divides first and then multiplies, so that an average of equal values is that value. */
typedef void scale_kernel(void *out, const void *in, size_t count, int divisor, double factor);
/* Widens two inputs, adds them, multiplies by the factor and narrows, all in registers. Unless
 * it is NULL, `copy` gets the result too: its cache misses then overlap with the arithmetic. */
typedef void pair_kernel(void *out, void *copy, const void *left, const void *right, size_t count,
                         double factor);

/* The same for a peer's message and an input. It then overwrites the message with `next`, so that
 * waiting for the peer's cache overlaps with waiting for memory. */
typedef void refill_kernel(void *out, void *message, const void *input, const void *next,
                           size_t count, double factor);

/* How one dtype is reduced. Both `combine` and `scale` work on its accumulator type. */
typedef struct arithmetic {
    size_t accumulator_bytes;
    combine_kernel *combine[REDUCTION_LIMIT];
    scale_kernel *scale;
    /* To the accumulator type and back. NULL where that is the dtype itself. */
    convert_kernel *widen;
    convert_kernel *narrow;
    /* NULL for integers. */
    pair_kernel *sum_pair;
    /* NULL too for floats that have to be widened. */
    refill_kernel *sum_and_refill;
} arithmetic;

/* Adds the residual to the input, encodes that, and leaves what was lost as the new residual. */
typedef void feedback_kernel(void *out, const void *in, void *residual, size_t count);

/* For float32 that travels as int8. Every count is in blocks. */
typedef struct int8_kernels {
    arithmetic math;
    convert_kernel *decode;
    /* To the nearest code, for inputs. */
    convert_kernel *round;
    feedback_kernel *feed_back;
    /* Up or down at random, for sums. No rank keeps their error, so it must have no bias. */
    convert_kernel *dither;
} int8_kernels;

typedef struct kernel_set {
    arithmetic of[DTYPE_LIMIT];
    int8_kernels int8;
} kernel_set;

/* For integers that are averaged or scaled, where wrapping round would give nonsense. */
extern const kernel_set wide_integer_kernels;

extern const kernel_set portable_kernels;
extern const kernel_set avx2_kernels;
extern const kernel_set avx512_kernels;

/* From the slowest to the fastest. */
typedef enum instruction_set {
    INSTRUCTIONS_AUTO,
    INSTRUCTIONS_PORTABLE,
    INSTRUCTIONS_AVX2,
    INSTRUCTIONS_AVX512,
    INSTRUCTIONS_LIMIT
} instruction_set;

/* Indexed by instruction_set, and ending in NULL. */
extern const char *const instruction_set_names[];

/* NULL if this processor cannot run it. */
const kernel_set *kernels_for(instruction_set instructions);

/* `wanted` itself, or for INSTRUCTIONS_AUTO the fastest that this processor can run. */
instruction_set kernels_choose(instruction_set wanted);

#endif
