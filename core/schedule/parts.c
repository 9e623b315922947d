/* All-reduce with the fewest bytes, for large batches.
 *
 * On one host, every chunk is cut into a part for each rank. All ranks send a part straight to its
 * owner, which reduces it and sends the result back. That moves as many bytes as a ring, in two
 * hops, and in the order of the pairwise tree.
 *
 * With several hosts that is the first level. At each further one, up to HOST_RADIX neighbouring
 * blocks of hosts cut their parts again and swap them in the same way, so each byte leaves a host
 * once and the peers of a rank grow with the logarithm of the job. The results come back down
 * through the same levels. Every hop has its own lag, so memory and network are busy together.
 *
 * A part is named by one digit for each level. Where a host or a block is smaller than its
 * neighbours, the digits wrap round and some of its ranks own several parts. */
#include "algorithms.h"
#include "macros.h"

enum {
    /* One within the host, and enough for ROUNDEL_MAX_RANKS hosts. */
    MAX_LEVELS = 7
};

typedef struct level {
    int radix;
    /* The hosts in each of the blocks that it merges, or 0 if it merges the ranks of a host. */
    int width;
    /* Which of its parts is being scheduled. */
    int digit;
} level;

typedef struct tree {
    schedule *out;
    const team *team;
    const reducer *reducer;
    /* The place of the only rank that needs the result. Its host is -1 if all do. */
    team_place destination;
    level levels[MAX_LEVELS];
    int height;
} tree;

static int first_host(const tree *self, const level *at)
{
    int hosts = MAX(at->width * at->radix, 1);

    return self->team->place.host / hosts * hosts;
}

/* The ranks or blocks that a level merges, starting from `host`. */
static int branches(const tree *self, const level *at, int host)
{
    if (at->width == 0)
        return team_host_size(self->team, host);
    return MIN(at->radix, DIVIDE_UP(self->team->host_count - host, at->width));
}

/* The rank that holds the current part for one branch of this rank's node at `depth`. */
static int holder(const tree *self, int depth, int branch)
{
    const level *at = &self->levels[depth];
    int host = first_host(self, at);

    while (at->width > 0) {
        host += branch * at->width;
        if (at == self->levels)
            return team_rank_at(self->team, host, 0);
        at--;
        branch = at->digit % branches(self, at, host);
    }
    return team_rank_at(self->team, host, branch);
}

/* Whether the result has to go down one branch of this rank's node at `depth`. */
static bool needs_result(const tree *self, int depth, int branch)
{
    const level *at = &self->levels[depth];
    team_place wanted = self->destination;

    if (wanted.host < 0)
        return true;
    if (at->width == 0)
        return wanted.host == self->team->place.host && wanted.local == branch;
    return wanted.host / at->width == first_host(self, at) / at->width + branch;
}

static int own_branch(const tree *self, int depth)
{
    const level *at = &self->levels[depth];

    return at->width == 0 ? self->team->place.local
                          : self->team->place.host / at->width % at->radix;
}

static form form_sent(const tree *self, source value)
{
    return value.form == FORM_RAW ? self->reducer->first_hop : value.form;
}

static void divide(tree *self, int depth, stripe whole, source value);

/* Another rank reduces this part, and sends back the result. */
static void hand_over(tree *self, int depth, stripe part, source value, int owner)
{
    schedule_send(self->out, depth, part, value, form_sent(self, value), owner);
    if (needs_result(self, depth, own_branch(self, depth)))
        schedule_keep(self->out, 2 * self->height - depth, part,
                      from_peer(owner, self->reducer->last_hop));
}

static void add_sources(tree *self, int depth, source own, int count)
{
    for (int branch = 0; branch < count; branch++) {
        int rank = holder(self, depth, branch);

        schedule_source(self->out, rank == self->team->rank ? own : from_peer(rank, own.form));
    }
}

static void add_targets(tree *self, int depth, int count)
{
    for (int branch = 0; branch < count; branch++) {
        int rank = holder(self, depth, branch);

        if (rank != self->team->rank && needs_result(self, depth, branch))
            schedule_target(self->out, rank);
    }
}

/* This rank reduces the part, sees it through the levels above, and sends back the result. */
static void take_over(tree *self, int depth, stripe part, source value, int count)
{
    schedule *out = self->out;
    form last_hop = self->reducer->last_hop;
    source own = schedule_convert(out, depth + 1, part, value, form_sent(self, value));
    step reducing = {.lag = depth + 1, .stripe = part};

    if (depth == self->height - 1) {
        source result = schedule_begin_result(out, reducing, last_hop);

        add_sources(self, depth, own, count);
        add_targets(self, depth, count);
        schedule_end_result(out, result);
        return;
    }

    reducing.result = self->levels[depth].width == 0 ? self->reducer->host_hop : FORM_PARTIAL;
    source reduced = schedule_step(out, reducing);
    add_sources(self, depth, own, count);
    divide(self, depth + 1, part, reduced);

    schedule_step(out,
                  (step){.lag = 2 * self->height - depth - 1, .stripe = part, .result = last_hop});
    schedule_source(out, from_output());
    add_targets(self, depth, count);
}

static void divide(tree *self, int depth, stripe whole, source value)
{
    level *at = &self->levels[depth];
    int count = branches(self, at, first_host(self, at));

    for (at->digit = 0; at->digit < at->radix; at->digit++) {
        stripe part = stripe_part(whole, at->digit, at->radix);
        int owner = holder(self, depth, at->digit % count);

        if (part.first.count == 0)
            continue;
        if (owner == self->team->rank)
            take_over(self, depth, part, value, count);
        else
            hand_over(self, depth, part, value, owner);
    }
}

void reduce_by_parts(schedule *out, const workload *work, int destination)
{
    const team *team = work->team;
    tree self = {.out = out, .team = team, .reducer = work->reducer, .destination = {-1, -1}};

    if (destination != EVERY_RANK)
        self.destination = team_place_of(team, destination);
    if (team->largest_host > 1 || team->host_count == 1)
        self.levels[self.height++] = (level){.radix = team->largest_host};
    for (int width = 1; width < team->host_count; width *= HOST_RADIX) {
        int blocks = DIVIDE_UP(team->host_count, width);

        self.levels[self.height++] = (level){.radix = MIN(blocks, HOST_RADIX), .width = width};
    }

    form widest = self.height > 1 ? FORM_PARTIAL : work->reducer->first_hop;
    divide(&self, 0, workload_chunks(work, work->elements, widest, 1), from_input(FORM_RAW));
}
