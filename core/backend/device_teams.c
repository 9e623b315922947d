#include "device_teams.h"

#include <stdlib.h>
#include <string.h>

#include "fault.h"

device_report device_report_of(const device *own, int rank)
{
    if (own == NULL)
        return (device_report){0};
    return (device_report){own->card, rank, true, own->transport.run != NULL};
}

bool device_reports_are_complete(const device_report *all, int count)
{
    for (int i = 0; i < count; i++) {
        if (!all[i].has_device)
            return false;
    }
    return true;
}

device_team *device_teams_find(const device_teams *self, scope_id scope)
{
    for (size_t i = 0; i < self->count; i++) {
        if (self->items[i].scope == scope)
            return &self->items[i];
    }
    return NULL;
}

static int compare_reports(const void *left, const void *right)
{
    const device_report *a = left;
    const device_report *b = right;
    int order = memcmp(&a->card, &b->card, sizeof a->card);

    return order != 0 ? order : a->rank - b->rank;
}

static void check_reports(device_report *all, int count, const topology *topology,
                          roundel_fault *unsupported)
{
    qsort(all, (size_t)count, sizeof *all, compare_reports);
    for (int i = 0; i < count && unsupported->status == ROUNDEL_OK; i++) {
        rank_label label = topology_label(topology, all[i].rank);

        if (!all[i].has_collectives)
            fault_set(unsupported, ROUNDEL_ERROR_INVALID,
                      "%s has no NCCL; `roundel info` there says why", label.string);
        else if (i > 0 && memcmp(&all[i - 1].card, &all[i].card, sizeof all->card) == 0)
            fault_set(unsupported, ROUNDEL_ERROR_INVALID, "%s and %s use the same device",
                      topology_label(topology, all[i - 1].rank).string, label.string);
    }
}

device_team *device_teams_add(device_teams *self, scope_id scope, device_report *all, int count,
                              const topology *topology)
{
    device_team team = {.scope = scope};

    check_reports(all, count, topology, &team.unsupported);
    return array_push(self, team) ? array_last(self) : NULL;
}

void device_teams_remove(device_teams *self, device_team *team)
{
    *team = self->items[--self->count];
}
