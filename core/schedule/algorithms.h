/* The algorithms. Each adds this rank's steps to a schedule.
 *
 * All reductions but the ring compute one function: a pairwise tree over each host's ranks, and
 * then the same tree over the hosts. */
#ifndef SCHEDULE_ALGORITHMS_H
#define SCHEDULE_ALGORITHMS_H

#include "model/team.h"
#include "schedule.h"

/* What a schedule has to move, and what it may use. */
typedef struct workload {
    const team *team;
    span elements;
    /* The bytes of an element, in each form. */
    const size_t *bytes;
    /* The most that a rank may put into shared memory in one tick. */
    size_t tick_bytes;
} workload;

/* The chunks for an algorithm that sends `load` whole chunks a tick, in the form `sent`. */
static inline stripe workload_chunks(const workload *work, form sent, int load)
{
    return stripe_over(work->elements,
                       (int64_t)(work->tick_bytes / (work->bytes[sent] * (size_t)load)));
}

void allreduce_by_doubling(schedule *out, const workload *work);
void allreduce_by_parts(schedule *out, const workload *work);
void allreduce_by_ring(schedule *out, const workload *work);

/* Each host passes the data on to `fan_out` others. */
void broadcast_by_tree(schedule *out, const workload *work, int root, int fan_out);

/* Which to use. */
algorithm algorithm_for(const team *team, int64_t bytes);
int broadcast_fan_out(const team *team, algorithm algorithm);

#endif
