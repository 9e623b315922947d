#include "collectives.h"

#include "macros.h"

static double all_of_it(int ranks)
{
    (void)ranks;
    return 1;
}

static double others_parts(int ranks)
{
    return (ranks - 1.0) / ranks;
}

static double others_parts_twice(int ranks)
{
    return 2 * others_parts(ranks);
}

static int from_root(const trial *test, int rank, int part)
{
    (void)rank;
    (void)part;
    return test->root;
}

static int from_each_rank(const trial *test, int rank, int part)
{
    (void)test;
    (void)rank;
    return part;
}

static int from_previous_rank(const trial *test, int rank, int part)
{
    (void)part;
    return (rank + test->ranks - 1) % test->ranks;
}

static const collective collectives[] = {
    {
        .name = "allreduce",
        .id = ROUNDEL_ALLREDUCE,
        .works_in_place = true,
        .bus_factor = others_parts_twice,
    },
    {
        .name = "broadcast",
        .id = ROUNDEL_BROADCAST,
        .has_root = true,
        .works_in_place = true,
        .bus_factor = all_of_it,
        .source = from_root,
    },
    {
        .name = "reduce",
        .id = ROUNDEL_REDUCE,
        .has_root = true,
        .works_in_place = true,
        .bus_factor = all_of_it,
    },
    {
        .name = "reduce_scatter",
        .id = ROUNDEL_REDUCE_SCATTER,
        .works_in_place = true,
        .scatters = true,
        .bus_factor = others_parts,
    },
    {
        .name = "allgather",
        .id = ROUNDEL_ALLGATHER,
        .works_in_place = true,
        .gathers = true,
        .bus_factor = others_parts,
        .source = from_each_rank,
    },
    {
        .name = "alltoall",
        .id = ROUNDEL_ALLTOALL,
        .scatters = true,
        .gathers = true,
        .bus_factor = others_parts,
        .source = from_each_rank,
    },
    {
        .name = "sendrecv",
        .id = ROUNDEL_SEND,
        .bus_factor = all_of_it,
        .source = from_previous_rank,
    },
};

const collective *collective_at(size_t index)
{
    return index < COUNT_OF(collectives) ? &collectives[index] : NULL;
}

bool collective_reduces(const collective *kind)
{
    return !kind->source;
}

int collective_parts(const collective *kind, int ranks)
{
    return kind->scatters || kind->gathers ? ranks : 1;
}
