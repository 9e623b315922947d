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
    /* One range of ids of a burst. */
    SLICE_BURST,
    SLICE_BATCH,
    SLICE_SPAN,
    /* These two say nothing about when their rank was at work. */
    SLICE_LOSS,
    SLICE_HOST
} slice_kind;

/* The highest `id` that an operation may give its tensor. */
enum {
    MAX_TENSOR_ID = 32768
};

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
            /* It is 0 but for the first operation on a tensor that bursts may refer to. */
            uint32_t id;
            bool knows_zero_rows;
            bool came_last;
            bool has_failed;
        } operation;
        struct {
            uint32_t first_id;
            uint32_t count;
            bool came_last;
        } burst;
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
