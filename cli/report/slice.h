/* What the report keeps of one event of a trace. Times are in microseconds. */
#ifndef REPORT_SLICE_H
#define REPORT_SLICE_H

#include <stdbool.h>
#include <stdint.h>

#include "format.h"

/* Slices that start together are taken in this order, so that a step comes before its contents. */
typedef enum slice_kind {
    SLICE_STEP,
    SLICE_INPUT,
    SLICE_BLOCKED,
    SLICE_OPERATION,
    SLICE_BATCH,
    SLICE_SPAN,
    /* These two say nothing about when their rank was at work. */
    SLICE_LOSS,
    SLICE_HOST
} slice_kind;

typedef struct slice {
    double start;
    double length;
    double bytes;
    union {
        struct {
            double transfer;
        } blocked;
        struct {
            double rows;
            double zero_rows_percent;
            bool knows_zero_rows;
            bool came_last;
            bool has_failed;
        } operation;
        struct {
            double tensors;
            double sent_bytes;
            double network_bytes;
        } batch;
    };
    /* An operation has both, and a host only the name. */
    uint64_t name_hash;
    short_name name;
    int rank;
    uint8_t kind;
    bool is_ordered;
    bool is_inferred;
} slice;

static inline double slice_end(const slice *self)
{
    return self->start + self->length;
}

#endif
