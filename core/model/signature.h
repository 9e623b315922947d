/* Everything about an operation on which the ranks must agree. */
#ifndef MODEL_SIGNATURE_H
#define MODEL_SIGNATURE_H

#include "text.h"
#include "traits.h"

/* 128 TiB: past any machine's memory, and far from overflow when sizes are added up. */
#define MAX_TENSOR_BYTES ((int64_t)1 << 47)

/* What is done to a tensor. Fields that its collective ignores hold their defaults. */
typedef struct op_params {
    roundel_collective collective;
    roundel_dtype dtype;
    roundel_dtype wire_dtype; /* 0 if it travels as it is. */
    roundel_reduction reduction;
    /* For a send or a receive, the sender. */
    int root;
    int priority;
    roundel_memory memory;
    bool skips_zero_rows;
    double prescale;
    double postscale;
} op_params;

enum {
    /* The values that share a scale on an int8 wire, and the bytes that they take there. */
    INT8_BLOCK = 64,
    INT8_BLOCK_BYTES = INT8_BLOCK + 2
};

/* The bytes of a tensor that a reduction never cuts apart: an element, or a block of them.
 * Schedules count in these. */
static inline int64_t op_params_unit(const op_params *self)
{
    return (int64_t)dtype_bytes(self->dtype) * (self->wire_dtype == ROUNDEL_INT8 ? INT8_BLOCK : 1);
}

typedef struct signature {
    op_params params;
    int dimensions;
    const int64_t *shape;
    int64_t table_rows;
    /* For a change to the process sets: its argument in words, not ending in a zero. */
    const char *subject;
    size_t subject_length;
} signature;

static inline const collective_traits *traits_of(const signature *self)
{
    return collective_traits_of(self->params.collective);
}

/* The product of the shape. -1 if an extent is negative, or if the tensor would exceed
 * MAX_TENSOR_BYTES even with no extent at zero. */
int64_t signature_count(const signature *self);

/* It must have a dimension. */
int64_t signature_row_bytes(const signature *self);

/* Whether two operations can share a batch. */
static inline bool op_params_fuse(const op_params *a, const op_params *b)
{
    const collective_traits *traits = collective_traits_of(a->collective);

    if (!traits->fuses || a->collective != b->collective || a->root != b->root ||
        a->priority != b->priority || a->memory != b->memory || a->skips_zero_rows ||
        b->skips_zero_rows)
        return false;
    /* Bytes that are only moved have no use for a dtype. */
    if (!traits->reduces)
        return true;
    return a->dtype == b->dtype && a->wire_dtype == b->wire_dtype && a->reduction == b->reduction &&
           a->prescale == b->prescale && a->postscale == b->postscale;
}

/* The parts of a signature, as messages name and show them. The first is the collective. */
typedef struct signature_field {
    const char *label;
    void (*add)(text *out, const signature *given);
} signature_field;

enum {
    FIELD_DTYPE = 1,
    FIELD_REDUCTION = 3,
    SIGNATURE_FIELDS = 13
};
extern const signature_field signature_fields[SIGNATURE_FIELDS];

#endif
