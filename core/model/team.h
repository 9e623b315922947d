/* The ranks that take part in a collective, arranged by host, as one of them sees it. */
#ifndef MODEL_TEAM_H
#define MODEL_TEAM_H

#include <stdbool.h>

#include "topology.h"

/* Where a rank stands in a team. */
typedef struct team_place {
    int host;
    int local;
} team_place;

typedef struct team {
    int size;
    int host_count;
    int largest_host;
    /* In ascending order. */
    int *members;
    /* Indices into `members`, host by host. Hosts are in order of their lowest members. */
    int *by_host;
    /* Where each host begins in `by_host`, and then `size`. */
    int *host_starts;

    int rank;
    int index;
    team_place place;
} team;

/* `members` ascend and include `rank`; NULL means every rank. False if memory ran out. */
bool team_init(team *self, const topology *topology, const int *members, int count, int rank);
void team_free(team *self);

/* `rank` must be a member. */
team_place team_place_of(const team *self, int rank);

static inline int team_host_size(const team *self, int host)
{
    return self->host_starts[host + 1] - self->host_starts[host];
}

static inline int team_index_at(const team *self, int host, int local)
{
    return self->by_host[self->host_starts[host] + local];
}

static inline int team_rank_at(const team *self, int host, int local)
{
    return self->members[team_index_at(self, host, local)];
}

/* Whether it has a tree of ranks within hosts below a tree of hosts, or just one of the two. */
static inline bool team_has_two_tiers(const team *self)
{
    return self->host_count > 1 && self->largest_host > 1;
}

/* The place of `rank` among ascending ranks, or -1. */
int find_rank(const int *ranks, int count, int rank);

#endif
