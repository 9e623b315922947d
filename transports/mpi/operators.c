#include "operators.h"

#include "macros.h"

/* MPI gives an operator no context, but runs it on the thread that is in the blocking call. */
static _Thread_local struct {
    worker *worker;
    const roundel_arithmetic *arithmetic;
} selected;

static void combine(void *left, void *right, int *count, MPI_Datatype *type)
{
    (void)type;
    if (worker_lock_subject(selected.worker))
        selected.arithmetic->combine(selected.arithmetic, right, left, right, *count);
    worker_unlock_subject(selected.worker);
}

roundel_status operators_init(operators *self, roundel_fault *fault)
{
    *self = (operators){.combine = MPI_OP_NULL};
    for (size_t i = 0; i < COUNT_OF(self->opaque); i++) {
        if (CHECKED(fault, MPI_Type_contiguous, 1 << i, MPI_BYTE, &self->opaque[i]) != ROUNDEL_OK)
            return fault->status;
        self->opaque_count++;
        if (CHECKED(fault, MPI_Type_commit, &self->opaque[i]) != ROUNDEL_OK)
            return fault->status;
    }
    return CHECKED(fault, MPI_Op_create, combine, true, &self->combine);
}

void operators_free(operators *self)
{
    while (self->opaque_count > 0)
        MPI_Type_free(&self->opaque[--self->opaque_count]);
    if (self->combine != MPI_OP_NULL)
        MPI_Op_free(&self->combine);
}

/* MPI's own sum can run in a switch or a network card. Its other operators differ from ours on NaN,
 * and some versions saturate narrow integers. Unsigned sums wrap round as signed ones must. */
reduction operators_select(const operators *self, worker *worker, const roundel_task *task)
{
    const roundel_arithmetic *partial = task->arithmetic;
    bool adds = task->reduction == ROUNDEL_SUM || task->reduction == ROUNDEL_AVERAGE;

    if (adds && (partial->dtype == ROUNDEL_FLOAT32 || partial->dtype == ROUNDEL_FLOAT64))
        return (reduction){partial->bytes == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM};
    if (adds && partial->bytes == sizeof(uint32_t))
        return (reduction){MPI_UINT32_T, MPI_SUM};
    if (adds && partial->bytes == sizeof(uint64_t))
        return (reduction){MPI_UINT64_T, MPI_SUM};

    selected.worker = worker;
    selected.arithmetic = partial;
    return (reduction){self->opaque[__builtin_ctzl(partial->bytes)], self->combine};
}
