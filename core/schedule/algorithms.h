/* The algorithms. Each adds this rank's steps to a schedule.
 *
 * All reductions but the ring compute one function: a pairwise tree over each host's ranks, and
 * then the same tree over the hosts. */
#ifndef SCHEDULE_ALGORITHMS_H
#define SCHEDULE_ALGORITHMS_H

#include "model/team.h"
#include "schedule.h"
#include "shares.h"

/* A power of two, so that blocks of hosts are subtrees. */
enum {
    HOST_RADIX = 8
};

/* What a schedule has to move, and what it may use. */
typedef struct workload {
    const team *team;
    span elements;
    const reducer *reducer;
    /* The most that a rank may put into shared memory in one tick. */
    size_t tick_bytes;
    /* What a link between hosts could send in the time of one hop, or 0. */
    int64_t hop_bytes;
} workload;

/* The chunks of `whole`, for an algorithm that sends `load` of them a tick in the form `sent`. */
static inline stripe workload_chunks(const workload *work, span whole, form sent, int load)
{
    return stripe_over(
        whole, (int64_t)(work->tick_bytes / (work->reducer->forms[sent].bytes * (size_t)load)));
}

/* The span between two of some ascending positions. */
static inline span span_between(const int64_t *bounds, int first, int end)
{
    return (span){bounds[first], bounds[end] - bounds[first]};
}

#define EVERY_RANK (-1)

void allreduce_by_doubling(schedule *out, const workload *work);
/* For a team on one host. */
void allreduce_on_leader(schedule *out, const workload *work);
void allreduce_by_ring(schedule *out, const workload *work);
/* The result reaches the output of `destination`. Other ranks use theirs as working space. */
void reduce_by_parts(schedule *out, const workload *work, int destination);

/* The same for a team of all ranks, with servers, and a server's side of it. */
void allreduce_through_servers(schedule *out, const workload *work, const server_share *shares,
                               int servers);
void serve_share(schedule *out, const workload *work, server_share share);

/* How those three cut a batch, and the form that the size of a chunk goes by. */
stripe parts_chunks(const workload *work);
form parts_widest_form(const workload *work);

/* Member i gets the elements from bounds[i] to bounds[i + 1]. For a team that is one level. */
void reduce_scatter_directly(schedule *out, const workload *work, const int64_t *bounds);

static inline bool team_is_one_level(const team *team)
{
    return team->host_count == 1 || (team->largest_host == 1 && team->host_count <= HOST_RADIX);
}

/* Each host passes the data on to `fan_out` others. The root's output is optional. */
void broadcast_by_tree(schedule *out, const workload *work, int root, int fan_out, bool root_keeps);

/* The rank at `local` on `host` gives the elements from bounds[local * hosts + host] to the next
 * bound. Every host has a bound for each rank of the largest. */
void gather_by_rails(schedule *out, const workload *work, const int64_t *bounds);

/* Member i is sent sent[i] of the input, and fills received[i] of the output. This rank's own two
 * are the same span. */
void exchange_directly(schedule *out, const workload *work, const span *sent, const span *received);

/* Which to use. */
algorithm algorithm_for(const workload *work, int64_t bytes, int destination, bool widens);
/* For ranks that outnumber the cores. */
bool leader_is_quicker(const workload *work, int64_t bytes, int destination);
int broadcast_fan_out(const workload *work, int64_t bytes, algorithm algorithm);

#endif
