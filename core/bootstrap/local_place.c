#include "local_place.h"

#include <stdlib.h>

/* The ranks that count each other as local. */
typedef struct local_group {
    int first_rank;
    int size;
} local_group;

/* The driver makes its files at first use, so ranks with one /dev may have seen different ones. */
static bool have_same_gpus(const machine *a, const machine *b)
{
    return a->device_folder == b->device_folder || a->gpus == b->gpus;
}

bool local_place_find(const machine *machines, const topology *topology, int rank, local_place *out)
{
    local_group *groups = calloc((size_t)topology->size, sizeof *groups);
    int count = 0;
    int own = 0;

    if (groups == NULL)
        return false;
    *out = (local_place){.is_homogeneous = true};
    for (int each = 0; each < topology->size; each++) {
        int at = 0;

        while (at < count && (topology->hosts[groups[at].first_rank] != topology->hosts[each] ||
                              !have_same_gpus(&machines[groups[at].first_rank], &machines[each])))
            at++;
        if (at == count)
            groups[count++].first_rank = each;
        if (each == rank) {
            own = at;
            out->rank = groups[at].size;
        }
        groups[at].size++;
    }

    out->size = groups[own].size;
    for (int at = 0; at < count; at++) {
        out->cross_rank += at < own && groups[at].size > out->rank;
        out->cross_size += groups[at].size > out->rank;
        out->is_homogeneous &= groups[at].size == out->size;
    }
    free(groups);
    return true;
}
