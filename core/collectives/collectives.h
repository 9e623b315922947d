/* The first phase of each collective. */
#ifndef COLLECTIVES_COLLECTIVES_H
#define COLLECTIVES_COLLECTIVES_H

#include "batch.h"

/* NULL where being planned is all that there is to it, as for a barrier. */
phase *first_phase_of(const op_params *params);

phase begin_reduce;
phase begin_reduce_scatter;
phase begin_broadcast;
phase begin_allgather;
phase begin_alltoall;
phase begin_sparse;
phase begin_adasum;

/* Fails every request of an ordered op group, on every member, unless all members have the same. */
phase compare_order;
/* The rest of that, once the members know that they differ. */
phase explain_order_mismatch;

#endif
