/* What XLA's custom calls do on any device. A function that gives false has failed the call. */
#ifndef XLA_WORK_H
#define XLA_WORK_H

#include "drift.h"

typedef struct xla_collective {
    size_t count;
    /* They lack only their buffers, and what a device needs. */
    roundel_op *ops;
    /* There is one more result after the token, to pack tensors in. */
    bool has_workspace;

    char *text;
    roundel_request **requests;
    int64_t (*shapes)[ROUNDEL_MAX_DIMENSIONS];
} xla_collective;

/* `self` has to be freed after a failure too. */
bool xla_collective_read(xla_collective *self, const char *text, size_t length, void *status);
bool xla_collective_run(xla_collective *self, void *status);
void xla_collective_free(xla_collective *self);

/* The header and the values are in host memory. The labels need not end in a zero byte. */
bool xla_compare_replicas(const drift_header *header, const float *values, const char *labels,
                          size_t length, void *status);

#endif
