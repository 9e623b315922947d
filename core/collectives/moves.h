/* The passes that collectives are made of. Each is false if memory ran out.
 *
 * The two that take pieces are for tensors, and go to the batch's hook if it has one. The rest
 * are always schedules. */
#ifndef COLLECTIVES_MOVES_H
#define COLLECTIVES_MOVES_H

#include "batch.h"
#include "schedule/algorithms.h"

/* A table of pieces has `width` of them for each member in turn. */
static inline piece *pieces_new(batch *self, size_t width)
{
    return batch_allocate(self, self->team->size, width * sizeof(piece));
}

/* This rank's `width` pieces go to its row of every member's table. */
bool move_gather(batch *self, pass *out, const piece *own, const piece *table, size_t width);

/* The same, for `bytes` from each member that lie end to end, with this rank's already in place. */
bool move_gather_evenly(batch *self, pass *out, void *all, size_t bytes);

/* Row i of `outgoing` goes to member i, and its row for this rank fills row i of `incoming`. */
bool move_exchange(batch *self, pass *out, const piece *outgoing, const piece *incoming,
                   size_t width);

/* The same, for `bytes` to and from each member that lie end to end. */
bool move_exchange_evenly(batch *self, pass *out, void *outgoing, void *incoming, size_t bytes);

/* Reduces the first `bytes` of the pass's views, which the caller has filled in. */
void move_reduce(batch *self, pass *out, const op_params *params, int64_t bytes, int destination);

/* An all-reduce in place, without scales, that never takes the ring. */
bool move_combine(batch *self, pass *out, void *data, int64_t count, roundel_dtype dtype,
                  roundel_reduction reduction);

static inline workload workload_of(const batch *self, const pass *out, int64_t elements)
{
    return (workload){self->team, {0, elements}, &out->reducer, self->tick_bytes, self->hop_bytes};
}

#endif
