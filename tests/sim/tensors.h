/* What a rank gives to one operation, and what the serial reference says that it must get. */
#ifndef SIM_TENSORS_H
#define SIM_TENSORS_H

#include "job_plan.h"

typedef struct block {
    char *data;
    size_t bytes;
} block;

/* One rank's memory for one operation. */
typedef struct buffers {
    int64_t shape[2];
    block input;
    /* Indexed by roundel_result. */
    block results[2];
    /* An all-to-all's splits, or a sparse all-reduce's indices. */
    int64_t *numbers;
} buffers;

/* Fills new buffers, and returns an operation that lacks only its name, set and functions. */
roundel_op buffers_prepare(buffers *self, const submission *submission, const tensor *tensor,
                           int rank);

/* `reduced` starts empty, and keeps the tensor's reduction for the next rank. */
bool buffers_are_right(const buffers *self, const job_plan *job_plan, const submission *submission,
                       const tensor *tensor, int rank, block reduced[2]);

void buffers_free(buffers *self);

#endif
