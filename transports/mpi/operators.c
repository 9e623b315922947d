#include "operators.h"

#include "macros.h"

/* MPI gives an operator nothing but its datatype, and runs it on whichever thread makes progress.
 * So each link has datatypes of its own, which lead back to it through this list. An attribute
 * would need a call into MPI from under MPI's own locks. */
static operators *all_operators;
static pthread_rwlock_t list_lock = PTHREAD_RWLOCK_INITIALIZER;

static const operators *owner_of(MPI_Datatype type)
{
    for (const operators *each = all_operators; each != NULL; each = each->next) {
        for (size_t i = 0; i < each->opaque_count; i++) {
            if (each->opaque[i] == type)
                return each;
        }
    }
    return NULL;
}

/* A call that has failed or been abandoned may go on inside MPI, after its task has gone. */
static void combine(void *left, void *right, int *count, MPI_Datatype *type)
{
    pthread_rwlock_rdlock(&list_lock);
    const operators *self = owner_of(*type);

    if (self != NULL) {
        if (worker_lock_subject(self->worker) && self->selected != NULL)
            self->selected->combine(self->selected, right, left, right, *count);
        worker_unlock_subject(self->worker);
    }
    pthread_rwlock_unlock(&list_lock);
}

static void add_to_list(operators *self)
{
    pthread_rwlock_wrlock(&list_lock);
    self->next = all_operators;
    all_operators = self;
    pthread_rwlock_unlock(&list_lock);
}

static void remove_from_list(const operators *self)
{
    pthread_rwlock_wrlock(&list_lock);
    operators **link = &all_operators;

    while (*link != NULL && *link != self)
        link = &(*link)->next;
    if (*link != NULL)
        *link = self->next;
    pthread_rwlock_unlock(&list_lock);
}

roundel_status operators_init(operators *self, worker *worker, roundel_fault *fault)
{
    *self = (operators){.worker = worker, .combine = MPI_OP_NULL};
    for (size_t i = 0; i < COUNT_OF(self->opaque); i++) {
        if (CHECKED(fault, MPI_Type_contiguous, 1 << i, MPI_BYTE, &self->opaque[i]) != ROUNDEL_OK)
            return fault->status;
        self->opaque_count++;
        if (CHECKED(fault, MPI_Type_commit, &self->opaque[i]) != ROUNDEL_OK)
            return fault->status;
    }
    add_to_list(self);
    return CHECKED(fault, MPI_Op_create, combine, true, &self->combine);
}

void operators_free(operators *self)
{
    remove_from_list(self);
    while (self->opaque_count > 0)
        MPI_Type_free(&self->opaque[--self->opaque_count]);
    if (self->combine != MPI_OP_NULL)
        MPI_Op_free(&self->combine);
}

/* MPI's own sum can run in a switch or a network card. Its other operators differ from ours on NaN,
 * and some versions saturate narrow integers. Unsigned sums wrap round as signed ones must. */
reduction operators_select(operators *self, const roundel_task *task)
{
    const roundel_arithmetic *partial = task->arithmetic;
    bool adds = task->reduction == ROUNDEL_SUM || task->reduction == ROUNDEL_AVERAGE;

    if (adds && (partial->dtype == ROUNDEL_FLOAT32 || partial->dtype == ROUNDEL_FLOAT64))
        return (reduction){partial->bytes == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM};
    if (adds && partial->bytes == sizeof(uint32_t))
        return (reduction){MPI_UINT32_T, MPI_SUM};
    if (adds && partial->bytes == sizeof(uint64_t))
        return (reduction){MPI_UINT64_T, MPI_SUM};

    self->selected = partial;
    return (reduction){self->opaque[__builtin_ctzl(partial->bytes)], self->combine};
}

void operators_deselect(operators *self)
{
    self->selected = NULL;
}
