#include "tree.h"

#include "macros.h"

/* A rank works for each child on every tensor. With as many hosts below it as a host usually has
 * ranks, no rank's work grows past nine hosts, and four levels reach four thousand. */
enum {
    FAN_OUT = 8
};

static int host_above(int host)
{
    return (host - 1) / FAN_OUT;
}

static int first_host_below(const tree *self)
{
    return self->everyone->place.host * FAN_OUT + 1;
}

tree tree_of(const topology *topology, const team *everyone)
{
    int host = everyone->place.host;
    tree self = {topology, everyone, .parent = -1, .locals = team_host_size(everyone, host)};
    int children =
        self.locals + MIN(MAX(everyone->host_count - first_host_below(&self), 0), FAN_OUT);

    if (everyone->place.local > 0) {
        self.parent = team_rank_at(everyone, host, 0);
        return self;
    }
    if (host > 0)
        self.parent = team_rank_at(everyone, host_above(host), 0);
    if (host == 0 || children > 1)
        self.child_count = children;
    return self;
}

int tree_child_rank(const tree *self, int child)
{
    if (child < self->locals)
        return team_rank_at(self->everyone, self->everyone->place.host, child);
    return team_rank_at(self->everyone, first_host_below(self) + child - self->locals, 0);
}

int tree_child_towards(const tree *self, int rank)
{
    const team *everyone = self->everyone;
    int own = everyone->place.host;
    int host = self->topology->hosts[rank];

    if (self->child_count == 0)
        return -1;
    /* In the team of all ranks, a member's index is its rank. */
    if (host == own)
        return find_rank(everyone->by_host + everyone->host_starts[own], self->locals, rank);
    while (host > own && host_above(host) != own)
        host = host_above(host);
    return host > own ? self->locals + host - first_host_below(self) : -1;
}
