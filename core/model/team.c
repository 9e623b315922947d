#include "team.h"

#include <stdlib.h>

#include "macros.h"

/* What the team has on one of the roster's hosts. */
typedef struct presence {
    int host;
    int members;
    int seated;
} presence;

static void seat_members(team *self, const roster *roster, const int *members, presence *presences)
{
    for (int i = 0; i < self->size; i++) {
        presence *here = &presences[roster->hosts[members != NULL ? members[i] : i]];

        if (here->members++ == 0)
            here->host = self->host_count++;
        self->largest_host = MAX(self->largest_host, here->members);
    }
    for (int i = 0; i < self->size; i++) {
        int rank = members != NULL ? members[i] : i;
        presence *here = &presences[roster->hosts[rank]];
        int *start = &self->host_starts[here->host];

        start[1] = start[0] + here->members;
        self->members[i] = rank;
        self->seating[start[0] + here->seated++] = i;
    }
}

bool team_init(team *self, const roster *roster, const int *members, int count, int rank)
{
    presence *presences = calloc((size_t)roster->host_count, sizeof *presences);

    *self = (team){
        .size = count,
        .rank = rank,
        .members = calloc((size_t)count, sizeof(int)),
        .seating = calloc((size_t)count, sizeof(int)),
        .host_starts = calloc((size_t)roster->host_count + 1, sizeof(int)),
    };
    bool allocated = presences != NULL && self->members != NULL && self->seating != NULL &&
                     self->host_starts != NULL;
    if (allocated) {
        seat_members(self, roster, members, presences);
        self->index = find_rank(self->members, count, rank);
        self->seat = team_seat_of(self, rank);
    } else {
        team_free(self);
    }
    free(presences);
    return allocated;
}

void team_free(team *self)
{
    free(self->members);
    free(self->seating);
    free(self->host_starts);
    *self = (team){0};
}

seat team_seat_of(const team *self, int rank)
{
    seat found = {0, 0};

    while (team_rank_at(self, found.host, found.local) != rank) {
        if (++found.local == team_host_size(self, found.host))
            found = (seat){found.host + 1, 0};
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
