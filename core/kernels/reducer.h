/* Reduces any number of operands as a pairwise tree, in one pass over memory.
 *
 * Seven operands give ((a b) (c d)) ((e f) g). An aligned run of 2^k operands is a subtree, so an
 * algorithm may reduce such runs on different ranks and still get the same bits. */
#ifndef KERNELS_REDUCER_H
#define KERNELS_REDUCER_H

#include "kernels.h"
#include "model/signature.h"
#include "model/team.h"

/* How far along a value is. */
typedef enum form {
    FORM_RAW,        /* One rank's input. */
    FORM_PARTIAL,    /* Prescaled and in the accumulator type; perhaps several ranks' inputs. */
    FORM_PACKED_RAW, /* In the wire type: one prescaled input, one host's sum, the result. */
    FORM_PACKED_HOST,
    FORM_PACKED_FINAL,
    FORM_FINAL, /* The result. */
    FORM_LIMIT
} form;

typedef struct operand {
    /* NULL leaves a gap in the tree. If all do, the result is the reduction's neutral value. */
    const char *data;
    form form;
} operand;

/* How a form turns into a partial value and back. NULL means that there is nothing to convert. */
typedef struct encoding {
    size_t bytes;
    convert_kernel *widen;
    convert_kernel *narrow;
    /* A power of two that it is divided by, to fit a narrow type. */
    double headroom;
} encoding;

typedef struct reducer {
    encoding forms[FORM_LIMIT];
    /* The forms in which an input, a host's part of the reduction, and the result travel. */
    form first_hop;
    form host_hop;
    form last_hop;

    op_params params;
    const arithmetic *math;
    feedback_kernel *feed_back;
    int divisor;
} reducer;

void reducer_init(reducer *self, const kernel_set *kernels, const op_params *params,
                  const team *team);

/* For collectives that only move bytes: one operand in FORM_FINAL is copied. */
void reducer_init_for_bytes(reducer *self);

/* Writes partial values that leave any other unchanged. */
void reducer_fill_neutral(const reducer *self, char *out, size_t count);

static inline bool reducer_scales(const reducer *self)
{
    return self->params.prescale != 1 || self->params.postscale != 1 || self->divisor != 1;
}

/* Everywhere that a result goes. */
typedef struct sinks {
    /* Each may be exactly an operand. The first is written first and read back. */
    char *cached[3];
    int count;
    /* More that are written with uncached_copy(). */
    char *uncached[2];
    int uncached_count;
    /* For a lone input that is rounded to int8, or NULL. It is read too. */
    char *residual;
} sinks;

/* Writes `count` units in the form `result`. */
void reducer_run(const reducer *self, const operand *operands, int operand_count, form result,
                 const sinks *sinks, size_t count);

/* What to give the arithmetic's sum_and_refill() for the result of two raw operands, or 0 if it
 * cannot compute that. */
double reducer_refill_factor(const reducer *self);

/* Converts the last block of a tensor, which has only `bytes` of it. The rest counts as zeros. */
void reducer_run_short(const reducer *self, operand source, form result, const sinks *to,
                       size_t bytes);

#endif
