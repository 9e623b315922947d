#include "traits.h"

const char *const algorithm_names[] = {"auto", "latency", "bandwidth", "ring",
                                       "tree", "native",  NULL};

const collective_traits collective_table[COLLECTIVE_LIMIT] = {
    [ROUNDEL_ALLREDUCE] = {"allreduce", .has_tensor = true, .reduces = true, .fuses = true},
    [ROUNDEL_BROADCAST] = {"broadcast", .has_tensor = true, .has_root = true, .fuses = true},
    [ROUNDEL_BARRIER] = {"barrier", .fuses = true},
    [ROUNDEL_ALLGATHER] = {"allgather", .has_tensor = true, .reshapes = true, .ragged = true,
                           .fuses = true},
    [ROUNDEL_ALLTOALL] = {"alltoall", .has_tensor = true, .reshapes = true, .ragged = true},
    [ROUNDEL_REDUCE_SCATTER] = {"reduce_scatter", .has_tensor = true, .reduces = true,
                                .reshapes = true, .fuses = true},
    [ROUNDEL_REDUCE] = {"reduce", .has_tensor = true, .reduces = true, .has_root = true,
                        .fuses = true},
    [ROUNDEL_SEND] = {"send", .has_tensor = true, .has_peer = true, .fuses = true},
    [ROUNDEL_RECEIVE] = {"receive", .has_tensor = true, .has_peer = true, .fuses = true},
    [ROUNDEL_SPARSE_ALLREDUCE] = {"sparse_allreduce", .has_tensor = true, .reduces = true,
                                  .reshapes = true, .ragged = true},
    [ROUNDEL_JOIN] = {"join", .fuses = false},
    [ROUNDEL_PROBE] = {"probe", .fuses = false},
    [COLLECTIVE_ADD_SET] = {"add_process_set", .changes_sets = true},
    [COLLECTIVE_REMOVE_SET] = {"remove_process_set", .changes_sets = true},
};

const char *dtype_name(roundel_dtype dtype)
{
#define NAME(constant, value, name, bytes) [constant] = (name),
    static const char *const names[DTYPE_LIMIT] = {ROUNDEL_DTYPE_MAP(NAME)};
#undef NAME

    return (unsigned)dtype < DTYPE_LIMIT ? names[dtype] : NULL;
}

const char *reduction_name(roundel_reduction reduction)
{
#define NAME(constant, value, name) [constant] = (name),
    static const char *const names[REDUCTION_LIMIT] = {ROUNDEL_REDUCTION_MAP(NAME)};
#undef NAME

    return (unsigned)reduction < REDUCTION_LIMIT ? names[reduction] : NULL;
}
