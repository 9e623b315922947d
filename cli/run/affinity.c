#include "affinity.h"

#include <stdio.h>
#include <stdlib.h>

#include "cores.h"
#include "file.h"
#include "macros.h"

static int read_topology(int number, const char *name, int fallback)
{
    char folder[64];
    char content[32];

    snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d/topology", number);
    return file_peek(folder, name, content, sizeof content) ? (int)strtol(content, NULL, 10)
                                                            : fallback;
}

static int compare(const void *left, const void *right)
{
    const struct processor *a = left;
    const struct processor *b = right;

    if (a->socket != b->socket)
        return a->socket - b->socket;
    return a->core != b->core ? a->core - b->core : a->number - b->number;
}

static bool begins_core(const processors *all, int index)
{
    return index == 0 || all->items[index].core != all->items[index - 1].core;
}

void processors_find(processors *out)
{
    cpu_set_t allowed;

    out->count = 0;
    out->core_count = 0;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;

    /* A core goes by the first of its processors. */
    for (int number = 0; number < CPU_SETSIZE; number++)
        if (CPU_ISSET(number, &allowed))
            out->items[out->count++] =
                (struct processor){read_topology(number, "physical_package_id", 0),
                                   read_topology(number, "thread_siblings_list", number), number};
    qsort(out->items, (size_t)out->count, sizeof *out->items, compare);
    for (int i = 0; i < out->count; i++)
        if (begins_core(out, i))
            out->core_count++;
}

cpu_set_t affinity_of_rank(const processors *all, int rank, int ranks)
{
    bool by_core = ranks <= all->core_count;
    int units = by_core ? all->core_count : all->count;
    int first = units * rank / ranks;
    int end = MAX(units * (rank + 1) / ranks, first + 1);
    cpu_set_t cores;

    CPU_ZERO(&cores);
    for (int i = 0, unit = -1; i < all->count; i++) {
        if (!by_core || begins_core(all, i))
            unit++;
        if (unit >= first && unit < end)
            CPU_SET(all->items[i].number, &cores);
    }
    return cores;
}

int threads_per_rank(const processors *all, int ranks)
{
    int quota = cores_by_quota();

    if (all->count == 0 || (ranks == 1 && quota >= all->core_count))
        return 0;
    return MAX(MIN(all->core_count, quota) / ranks, 1);
}
