#include "team.h"

#include <stdlib.h>

#include "macros.h"

/* What the team has on one of the topology's hosts. */
typedef struct host_count_of_team {
    int host;
    int members;
    int placed;
} host_count_of_team;

static void place_members(team *self, const topology *topology, const int *members,
                          host_count_of_team *by_topology_host)
{
    for (int i = 0; i < self->size; i++) {
        host_count_of_team *here =
            &by_topology_host[topology->hosts[members != NULL ? members[i] : i]];

        if (here->members++ == 0)
            here->host = self->host_count++;
        self->largest_host = MAX(self->largest_host, here->members);
    }
    for (int i = 0; i < self->size; i++) {
        int rank = members != NULL ? members[i] : i;
        host_count_of_team *here = &by_topology_host[topology->hosts[rank]];
        int *start = &self->host_starts[here->host];

        start[1] = start[0] + here->members;
        self->members[i] = rank;
        self->by_host[start[0] + here->placed++] = i;
    }
}

bool team_init(team *self, const topology *topology, const int *members, int count, int rank)
{
    host_count_of_team *by_topology_host =
        calloc((size_t)topology->host_count, sizeof *by_topology_host);

    *self = (team){
        .size = count,
        .rank = rank,
        .members = calloc((size_t)count, sizeof(int)),
        .by_host = calloc((size_t)count, sizeof(int)),
        .host_starts = calloc((size_t)topology->host_count + 1, sizeof(int)),
    };
    bool allocated = by_topology_host != NULL && self->members != NULL && self->by_host != NULL &&
                     self->host_starts != NULL;
    if (allocated) {
        place_members(self, topology, members, by_topology_host);
        self->index = find_rank(self->members, count, rank);
        self->place = team_place_of(self, rank);
    } else {
        team_free(self);
    }
    free(by_topology_host);
    return allocated;
}

void team_free(team *self)
{
    free(self->members);
    free(self->by_host);
    free(self->host_starts);
    *self = (team){0};
}

team_place team_place_of(const team *self, int rank)
{
    team_place found = {0, 0};

    while (team_rank_at(self, found.host, found.local) != rank) {
        if (++found.local == team_host_size(self, found.host))
            found = (team_place){found.host + 1, 0};
    }
    return found;
}

int find_rank(const int *ranks, int count, int rank)
{
    int low = 0;

    for (int high = count; low < high;) {
        int middle = low + (high - low) / 2;

        if (ranks[middle] < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && ranks[low] == rank ? low : -1;
}
