#include "collectives.h"

phase *first_phase_of(const op_params *params)
{
    static phase *const phases[COLLECTIVE_LIMIT] = {
        [ROUNDEL_ALLREDUCE] = begin_reduce,
        [ROUNDEL_BROADCAST] = begin_broadcast,
        [ROUNDEL_ALLGATHER] = begin_allgather,
        [ROUNDEL_ALLTOALL] = begin_alltoall,
        [ROUNDEL_REDUCE_SCATTER] = begin_reduce_scatter,
        [ROUNDEL_REDUCE] = begin_reduce,
        [ROUNDEL_SEND] = begin_broadcast,
        [ROUNDEL_RECEIVE] = begin_broadcast,
        [ROUNDEL_SPARSE_ALLREDUCE] = begin_sparse,
    };

    if (params->skips_zero_rows)
        return begin_skipping_zero_rows;
    return params->reduction == ROUNDEL_ADASUM ? begin_adasum : phases[params->collective];
}
