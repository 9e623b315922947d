/* The first phase of each collective. */
#ifndef COLLECTIVES_COLLECTIVES_H
#define COLLECTIVES_COLLECTIVES_H

#include "batch.h"

/* NULL where being planned is all that there is to it, as for a barrier. */
phase *first_phase_of(const op_params *params);

phase begin_reduce;
phase begin_in_arena;
phase begin_skipping_zero_rows;
phase begin_reduce_scatter;
phase begin_broadcast;
phase begin_allgather;
phase begin_alltoall;
phase begin_sparse;
phase begin_adasum;

/* The pass of the batch's all-reduce, reduce, broadcast, send or receive, over the first `bytes` of
 * views that the caller has filled in. It has set `next` already. False if memory ran out. */
bool schedule_dense(batch *self, pass *out, int64_t bytes);

/* Fails every request of an ordered op group, on every member, unless all members have the same. */
phase compare_order;
/* The rest of that, once the members know that they differ. */
phase explain_order_mismatch;

#endif
