/* Measures the longest path between rank 0 and another host, and says what suits it. No two hosts
 * are more than twice as far apart. */
#ifndef BOOTSTRAP_PATH_H
#define BOOTSTRAP_PATH_H

#include "rendezvous.h"
#include "transfer/routes.h"

/* It travels between ranks as it is. All zeros is a job on one host, or one that met over MPI. */
typedef struct path {
    double round_trip;
    double bytes_per_second;
    int32_t far_rank;
} path;

/* For rank 0, which has it from the kernel at no cost. The bandwidth is only assumed. */
path path_measure_latency(const rendezvous *rendezvous);

/* Every rank calls it, with rank 0's path. If that is long, the two ends time a stream of bytes
 * over the route, which is TCP's. */
roundel_status path_measure_bandwidth(path *self, const route *route, rendezvous *rendezvous,
                                      roundel_fault *fault);

/* The bytes that a link sends while the first of them is on its way. */
static inline int64_t path_hop_bytes(const path *self)
{
    return (int64_t)(self->round_trip / 2 * self->bytes_per_second);
}

/* As roundel_link_config and the options have them. */
size_t path_least_window(const path *self);
int path_choose_connections(const path *self, const topology *topology);
int64_t path_choose_fusion_threshold(const path *self);

#endif
