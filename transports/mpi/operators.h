/* Chooses the MPI datatype and operator for a reduction. Where MPI's own would give another result,
 * the operator calls the core's arithmetic. */
#ifndef MPI_OPERATORS_H
#define MPI_OPERATORS_H

#include "library.h"
#include "worker.h"

typedef struct operators {
    worker *worker;
    /* The running task's, or NULL. The lock on the worker's subject guards it. */
    const roundel_arithmetic *selected;
    MPI_Op combine;
    /* Item i is an opaque value of 2^i bytes. */
    MPI_Datatype opaque[5];
    size_t opaque_count;
    struct operators *next;
} operators;

typedef struct reduction {
    MPI_Datatype type;
    MPI_Op op;
} reduction;

/* `self` must not move. operators_free() follows even after a failure. */
roundel_status operators_init(operators *self, worker *worker, roundel_fault *fault);
void operators_free(operators *self);

/* The result serves this task's calls until operators_deselect(), on whichever thread MPI runs it.
 * Both are for the worker, with its subject locked. */
reduction operators_select(operators *self, const roundel_task *task);
void operators_deselect(operators *self);

#endif
