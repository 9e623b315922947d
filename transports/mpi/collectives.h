/* Runs a task as MPI's blocking collectives, on the worker. These functions keep no state.
 *
 * Every member makes the same calls with the same counts, so those depend on sizes alone. Each
 * member decides for itself whether a call gets its tensors or the scratch. */
#ifndef MPI_COLLECTIVES_H
#define MPI_COLLECTIVES_H

#include "macros.h"
#include "operators.h"
#include "scratch.h"

/* One call moves at most this much of the tensors. That keeps counts within an int, and bounds the
 * scratch memory. The tests also build with a small limit. */
#ifndef CALL_BYTES
#define CALL_BYTES (64 << 20)
#endif

/* Returns a member's part of one reduction. MPI goes over its data several times, which is up to
 * twice as fast while that stays in the caches. */
static inline int64_t share_of_reduction(const roundel_task *task)
{
    int64_t even = (int64_t)CALL_BYTES / task->member_count / 8 * 8;

    return MAX(MIN(512 << 10, even), 8);
}

/* What a collective is lent for one task. */
typedef struct task_context {
    worker *worker;
    MPI_Comm communicator;
    scratch *scratch;
    /* This is set only if the task reduces. */
    reduction reduction;
} task_context;

/* After a failure, the task must not be touched again. */
typedef roundel_status collective(const task_context *context, const roundel_task *task,
                                  roundel_fault *fault);

/* This one runs an all-reduce too. */
collective run_reduce_or_broadcast;
collective run_reduce_scatter;
collective run_allgather;
collective run_alltoall;

#endif
