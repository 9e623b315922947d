/* Chooses the MPI datatype and operator for a reduction. Where MPI's own would give another result,
 * the operator calls the core's arithmetic. */
#ifndef MPI_OPERATORS_H
#define MPI_OPERATORS_H

#include "library.h"
#include "worker.h"

typedef struct operators {
    MPI_Op combine;
    /* Item i is an opaque value of 2^i bytes. */
    MPI_Datatype opaque[5];
    size_t opaque_count;
} operators;

typedef struct reduction {
    MPI_Datatype type;
    MPI_Op op;
} reduction;

/* operators_free() follows even after a failure. */
roundel_status operators_init(operators *self, roundel_fault *fault);
void operators_free(operators *self);

/* The result serves the calls that this thread, the worker's, makes for this task. */
reduction operators_select(const operators *self, worker *worker, const roundel_task *task);

#endif
