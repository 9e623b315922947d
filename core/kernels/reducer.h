/* Reduces any number of operands as a pairwise tree, in one pass over memory.
 *
 * Seven operands give ((a b) (c d)) ((e f) g). An aligned run of 2^k operands is a subtree, so an
 * algorithm may reduce such runs on different ranks and still get the same bits. */
#ifndef KERNELS_REDUCER_H
#define KERNELS_REDUCER_H

#include "kernels.h"
#include "model/signature.h"

/* How far along a value is. */
typedef enum form {
    FORM_RAW,     /* One rank's input. */
    FORM_PARTIAL, /* Prescaled and in the accumulator type; perhaps several ranks' inputs. */
    FORM_FINAL,   /* The result. */
    FORM_LIMIT
} form;

typedef struct operand {
    const char *data;
    form form;
} operand;

typedef struct reducer {
    size_t bytes[FORM_LIMIT];
    const arithmetic *math;
    combine_kernel *combine;
    double prescale;
    double postscale;
    int divisor;
} reducer;

reducer reducer_for(const kernel_set *kernels, const treatment *treatment, int ranks);

/* For collectives that only move bytes: one operand, in any form, is copied. */
reducer reducer_for_bytes(void);

/* Everywhere that a result goes. */
typedef struct sinks {
    /* Each may be exactly an operand. The first is written first and read back. */
    char *cached[3];
    int count;
    /* NULL, or one more that is written with uncached_copy(). */
    char *uncached;
} sinks;

/* Writes `count` elements in the form `result`. */
void reducer_run(const reducer *self, const operand *operands, int operand_count, form result,
                 const sinks *sinks, size_t count);

#endif
