/* MPI's own collectives, on the worker. Every member makes the same calls with the same counts, so
 * those depend on sizes alone. Whether it uses its tensors or the scratch is each member's affair.
 */
#ifndef MPI_COLLECTIVES_H
#define MPI_COLLECTIVES_H

#include "macros.h"
#include "rows.h"

/* The most of the tensors that one call moves. It keeps counts within an int, and bounds the
 * scratch memory. The tests also build with a small one. */
#ifndef CALL_BYTES
#define CALL_BYTES (64 << 20)
#endif

/* A member's part of one reduction. MPI goes over its data several times, which is up to twice as
 * fast while that stays in the caches. */
static inline int64_t share_of_reduction(const roundel_task *task)
{
    int64_t even = (int64_t)CALL_BYTES / task->member_count / 8 * 8;

    return MAX(MIN(512 << 10, even), 8);
}

/* A call that may never return. After a failure, the task must not be touched again. */
#define BLOCKING(link, fault, function, ...)                                                       \
    (worker_let_go(&(link)->worker), come_back(link, function(__VA_ARGS__), #function, fault))
roundel_status come_back(roundel_link *link, int code, const char *function, roundel_fault *fault);

/* Its content does not last from one call to the next. NULL if memory ran out. */
char *scratch_for(roundel_link *link, int64_t bytes);

typedef struct operation {
    MPI_Datatype type;
    MPI_Op op;
} operation;

operation operation_for(const roundel_link *link, const roundel_task *task);

typedef roundel_status collective(roundel_link *link, const roundel_task *task,
                                  roundel_fault *fault);

/* All-reduce, reduce and broadcast. */
collective run_whole;
collective run_reduce_scatter;
collective run_allgather;
collective run_alltoall;

#endif
