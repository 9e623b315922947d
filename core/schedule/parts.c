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
    /* A power of two, so that blocks are subtrees. */
    HOST_RADIX = 8,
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
    level levels[MAX_LEVELS];
    int height;
} tree;

static int first_host(const tree *self, const level *at)
{
    int hosts = MAX(at->width * at->radix, 1);

    return self->team->seat.host / hosts * hosts;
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

static void divide(tree *self, int depth, stripe whole, source value);

/* Another rank reduces this part, and sends back the result. */
static void hand_over(tree *self, int depth, stripe part, source value, int owner)
{
    schedule_step(self->out, (step){.lag = depth, .stripe = part, .result = value.form});
    schedule_source(self->out, value);
    schedule_target(self->out, owner);

    schedule_step(self->out, (step){.lag = 2 * self->height - depth,
                                    .stripe = part,
                                    .result = FORM_FINAL,
                                    .to_output = true});
    schedule_source(self->out, from_peer(owner, FORM_FINAL));
}

/* This rank reduces the part, sees it through the levels above, and sends back the result. */
static void take_over(tree *self, int depth, stripe part, source value, int count)
{
    bool top = depth == self->height - 1;
    source reduced = schedule_step(self->out, (step){.lag = depth + 1,
                                                     .stripe = part,
                                                     .result = top ? FORM_FINAL : FORM_PARTIAL,
                                                     .to_output = top});

    for (int branch = 0; branch < count; branch++) {
        int rank = holder(self, depth, branch);

        schedule_source(self->out, rank == self->team->rank ? value : from_peer(rank, value.form));
    }
    if (!top) {
        divide(self, depth + 1, part, reduced);
        schedule_step(
            self->out,
            (step){.lag = 2 * self->height - depth - 1, .stripe = part, .result = FORM_FINAL});
        schedule_source(self->out, from_output());
    }
    for (int branch = 0; branch < count; branch++) {
        int rank = holder(self, depth, branch);

        if (rank != self->team->rank)
            schedule_target(self->out, rank);
    }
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

void allreduce_by_parts(schedule *out, const workload *work)
{
    const team *team = work->team;
    tree self = {.out = out, .team = team};

    if (team->largest_host > 1 || team->host_count == 1)
        self.levels[self.height++] = (level){.radix = team->largest_host};
    for (int width = 1; width < team->host_count; width *= HOST_RADIX) {
        int blocks = DIVIDE_UP(team->host_count, width);

        self.levels[self.height++] = (level){.radix = MIN(blocks, HOST_RADIX), .width = width};
    }

    form widest = self.height > 1 ? FORM_PARTIAL : FORM_RAW;
    divide(&self, 0, workload_chunks(work, widest, 1), from_input(FORM_RAW));
}
