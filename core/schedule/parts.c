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
 * neighbours, the digits wrap round and some of its ranks own several parts.
 *
 * Reduction servers stand in for all the levels between hosts, for their shares of every chunk. A
 * server gets each host's sum and adds them up as one tree, which is the tree of those levels. */
#include "algorithms.h"
#include "macros.h"

enum {
    /* One within the host, and enough for ROUNDEL_MAX_RANKS hosts. */
    MAX_LEVELS = 7,
    /* With servers every link is full both ways, and a chunk waits in four queues on its way there
     * and back. Unless more chunks than that are under way, the links take turns. */
    SERVER_SLACK = 4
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
    const server_share *shares;
    int servers;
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

/* When the result reaches the ranks that have handed a part over at `depth`. */
static int return_lag(const tree *self, int depth)
{
    bool follows_servers = self->servers > 0 && self->levels[depth].width == 0;

    return 2 * self->height - depth + (follows_servers ? SERVER_SLACK : 0);
}

static void divide(tree *self, int depth, stripe whole, source value);

/* Another rank reduces this part, and sends back the result. */
static void hand_over(tree *self, int depth, stripe part, source value, int owner)
{
    schedule_send(self->out, depth, part, value, form_sent(self, value), owner);
    if (needs_result(self, depth, own_branch(self, depth)))
        schedule_keep(self->out, return_lag(self, depth), part,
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
                  (step){.lag = return_lag(self, depth) - 1, .stripe = part, .result = last_hop});
    schedule_source(out, from_output());
    add_targets(self, depth, count);
}

/* What a server takes of one of a host's parts. The shares are laid over all parts in a row, so
 * that a server hears from few of a host's ranks, and messages stay large. */
static stripe served_piece(stripe part, int digit, int radix, server_share share)
{
    int64_t before = (int64_t)digit * share.total;
    int64_t from = MIN(MAX((int64_t)share.from * radix - before, 0), share.total);
    int64_t to = MIN(MAX((int64_t)share.to * radix - before, 0), share.total);

    return stripe_between(part, from, to, SHARE_PARTS);
}

/* Returns what is left for the hosts. Each starts with another server. */
static stripe hand_to_servers(tree *self, int depth, stripe part, source value)
{
    const team *team = self->team;

    for (int i = 0; i < self->servers; i++) {
        int server = (team->place.host + i) % self->servers;
        stripe piece = served_piece(part, depth > 0 ? self->levels[0].digit : 0, team->largest_host,
                                    self->shares[server]);

        if (piece.first.count == 0)
            continue;
        schedule_send(self->out, depth, piece, value, form_sent(self, value), team->size + server);
        schedule_keep(self->out, depth + 2 + SERVER_SLACK, piece,
                      from_peer(team->size + server, self->reducer->last_hop));
    }
    return stripe_between(part, self->shares[0].total, SHARE_PARTS, SHARE_PARTS);
}

static void divide(tree *self, int depth, stripe whole, source value)
{
    level *at = &self->levels[depth];
    int count = branches(self, at, first_host(self, at));

    if (at->width == 1 && self->servers > 0)
        whole = hand_to_servers(self, depth, whole, value);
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

form parts_widest_form(const workload *work)
{
    return team_is_one_level(work->team) ? work->reducer->first_hop : FORM_PARTIAL;
}

stripe parts_chunks(const workload *work)
{
    return workload_chunks(work, work->elements, parts_widest_form(work), 1);
}

static void build(tree self, const workload *work)
{
    const team *team = self.team;

    if (team->largest_host > 1 || team->host_count == 1)
        self.levels[self.height++] = (level){.radix = team->largest_host};
    for (int width = 1; width < team->host_count; width *= HOST_RADIX) {
        int blocks = DIVIDE_UP(team->host_count, width);

        self.levels[self.height++] = (level){.radix = MIN(blocks, HOST_RADIX), .width = width};
    }
    divide(&self, 0, parts_chunks(work), from_input(FORM_RAW));
}

void reduce_by_parts(schedule *out, const workload *work, int destination)
{
    team_place place =
        destination == EVERY_RANK ? (team_place){-1, -1} : team_place_of(work->team, destination);

    build((tree){out, work->team, work->reducer, .destination = place}, work);
}

void allreduce_through_servers(schedule *out, const workload *work, const server_share *shares,
                               int servers)
{
    build((tree){out, work->team, work->reducer, {-1, -1}, .shares = shares, .servers = servers},
          work);
}

void serve_share(schedule *out, const workload *work, server_share share)
{
    const team *team = work->team;
    int depth = team->largest_host > 1;
    form sent = depth > 0 ? work->reducer->host_hop : work->reducer->first_hop;

    out->slack = SERVER_SLACK;
    for (int digit = 0; digit < team->largest_host; digit++) {
        stripe part = stripe_part(parts_chunks(work), digit, team->largest_host);
        stripe piece = served_piece(part, digit, team->largest_host, share);

        if (piece.first.count == 0)
            continue;
        schedule_step(out,
                      (step){.lag = depth + 1, .stripe = piece, .result = work->reducer->last_hop});
        for (int host = 0; host < team->host_count; host++) {
            int rank = team_rank_at(team, host, digit % team_host_size(team, host));

            schedule_source(out, from_peer(rank, sent));
            schedule_target(out, rank);
        }
    }
}
