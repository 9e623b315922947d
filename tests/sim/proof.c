#include "proof.h"

#include <inttypes.h>

#include "check.h"
#include "heap.h"
#include "schedule/algorithms.h"
#include "symbolic.h"

/* A trial with its sizes drawn. */
typedef struct plan {
    const trial *trial;
    int size;
    int64_t elements;
    /* The ranks host by host, and the size of each host, as the reference has them. */
    int hosts;
    int *by_host;
    int *host_sizes;
    /* Where the shares of a reduce-scatter or a gather begin, and the rank of each, or -1. */
    int shares;
    int64_t *bounds;
    int *owners;
    /* In an exchange, the elements from rank i to rank j at [i * size + j], and the most. */
    int64_t *dealt;
    int64_t most_dealt;
} plan;

static int64_t draw_share(const plan *self, rng *rng)
{
    return (int64_t)self->trial->grain * rng_below(rng, 2 + 2 * self->trial->grains / self->size);
}

static int owner_of_share(const plan *self, int share)
{
    int host = share % self->hosts;
    int place = share / self->hosts;

    if (self->trial->method == SCATTER)
        return share;
    if (place >= self->host_sizes[host])
        return -1;
    while (host > 0)
        place += self->host_sizes[--host];
    return self->by_host[place];
}

static void draw_shares(plan *self, rng *rng)
{
    self->shares = self->size;
    for (int host = 0; host < self->hosts && self->trial->method == RAILS; host++)
        self->shares = MAX(self->shares, self->hosts * self->host_sizes[host]);
    self->bounds = heap_take((size_t)self->shares + 1, sizeof(int64_t));
    self->owners = heap_take((size_t)self->shares, sizeof(int));
    for (int i = 0; i < self->shares; i++) {
        self->owners[i] = owner_of_share(self, i);
        self->bounds[i + 1] = self->bounds[i] + (self->owners[i] < 0 ? 0 : draw_share(self, rng));
    }
    self->elements = self->bounds[self->shares];
}

static void draw_deal(plan *self, rng *rng)
{
    self->dealt = heap_take((size_t)self->size * (size_t)self->size, sizeof(int64_t));
    self->most_dealt = self->trial->grain;
    for (int i = 0; i < self->size * self->size; i++) {
        self->dealt[i] = draw_share(self, rng);
        self->most_dealt = MAX(self->most_dealt, self->dealt[i]);
    }
    self->elements = self->most_dealt * self->size;
}

static void build_exchange(const plan *self, schedule *out, const workload *work)
{
    span *sent = heap_take(2 * (size_t)self->size, sizeof *sent);
    span *received = sent + self->size;
    int rank = work->team->rank;

    for (int peer = 0; peer < self->size; peer++) {
        sent[peer] = (span){peer * self->most_dealt, self->dealt[rank * self->size + peer]};
        received[peer] = (span){peer * self->most_dealt, self->dealt[peer * self->size + rank]};
    }
    exchange_directly(out, work, sent, received);
    heap_return(sent);
}

static void build(const plan *self, schedule *out, const team *team)
{
    const trial *trial = self->trial;
    op_params sum = {.collective = ROUNDEL_ALLREDUCE,
                     .dtype = ROUNDEL_FLOAT32,
                     .wire_dtype = trial->compressed ? ROUNDEL_FLOAT16 : 0,
                     .prescale = 1,
                     .postscale = 1};
    reducer reducer = {0};
    workload work = {.team = team, .elements = {0, self->elements}, .reducer = &reducer};

    if (trial->method <= SCATTER)
        reducer_init(&reducer, &portable_kernels, &sum, team);
    else
        reducer_init_for_bytes(&reducer);
    work.tick_bytes =
        (size_t)trial->chunk_grains * (size_t)trial->grain * reducer.forms[FORM_FINAL].bytes;

    if (trial->method == DOUBLING)
        allreduce_by_doubling(out, &work);
    else if (trial->method == LEADER)
        allreduce_on_leader(out, &work);
    else if (trial->method == PARTS || trial->method == PARTS_TO_ROOT)
        reduce_by_parts(out, &work, trial->method == PARTS ? EVERY_RANK : trial->root);
    else if (trial->method == RING)
        allreduce_by_ring(out, &work);
    else if (trial->method == SCATTER)
        reduce_scatter_directly(out, &work, self->bounds);
    else if (trial->method == TREE)
        broadcast_by_tree(out, &work, trial->root, trial->fan_out, true);
    else if (trial->method == RAILS)
        gather_by_rails(out, &work, self->bounds);
    else if (self->dealt != NULL)
        build_exchange(self, out, &work);
    require(schedule_seal(out), "simulator", "out of memory");
}

static term pairwise_tree(const term *leaves, int count)
{
    if (count == 1)
        return leaves[0];

    int left = reference_left_leaves(count);
    return term_combine(pairwise_tree(leaves, left), pairwise_tree(leaves + left, count - left));
}

/* The tree and the three roundings of docs/reference/numerics.md. */
static term promised_sum(const plan *self, int64_t position)
{
    bool compressed = self->trial->compressed;
    bool rounds_hosts = compressed && self->hosts > 1 && self->hosts < self->size;
    term *leaves = heap_take((size_t)self->size + (size_t)self->hosts, sizeof *leaves);
    term *of_hosts = leaves + self->size;

    for (int place = 0; place < self->size; place++)
        leaves[place] = term_convert(term_of_input(self->by_host[place], position),
                                     compressed ? FORM_PACKED_RAW : FORM_RAW);
    for (int host = 0, place = 0; host < self->hosts; place += self->host_sizes[host++])
        of_hosts[host] = term_convert(pairwise_tree(leaves + place, self->host_sizes[host]),
                                      rounds_hosts ? FORM_PACKED_HOST : FORM_PARTIAL);

    term sum = pairwise_tree(of_hosts, self->hosts);
    heap_return(leaves);
    return term_convert(sum, compressed ? FORM_PACKED_FINAL : FORM_FINAL);
}

static int owner_at(const plan *self, int64_t position)
{
    int share = 0;

    while (self->bounds[share + 1] <= position)
        share++;
    return self->owners[share];
}

static void expect(term found, term wanted, int rank, int64_t position)
{
    require(found.inputs == wanted.inputs, "inputs",
            "rank %d's element %" PRId64 " does not have each of its inputs exactly once", rank,
            position);
    require(found.tree == wanted.tree, "tree",
            "rank %d's element %" PRId64 " is not added up or rounded as promised", rank, position);
}

static void verify_exchange(const plan *self, const term *found, int rank, int64_t position)
{
    int sender = (int)(position / self->most_dealt);
    int64_t offset = position % self->most_dealt;
    bool filled = offset < self->dealt[sender * self->size + rank];

    expect(*found, filled ? term_of_input(sender, rank * self->most_dealt + offset) : (term){0},
           rank, position);
}

static void verify_cell(const plan *self, outputs all, int64_t cell)
{
    method method = self->trial->method;
    int64_t position = cell * all.cell;
    int owner = self->bounds != NULL ? owner_at(self, position) : self->trial->root;
    term wanted = method <= SCATTER ? promised_sum(self, position) : term_of_input(owner, position);

    /* The ring promises no order, but the same on every rank. */
    if (method == RING)
        wanted.tree = all.terms[cell].tree;
    for (int rank = 0; rank < self->size; rank++) {
        const term *found = &all.terms[rank * all.cells + cell];

        if (self->dealt != NULL)
            verify_exchange(self, found, rank, position);
        else if (rank == owner || (method != SCATTER && method != PARTS_TO_ROOT))
            expect(*found, wanted, rank, position);
    }
}

static void build_and_verify(const plan *self)
{
    const trial *trial = self->trial;
    schedule *schedules = heap_take((size_t)self->size, sizeof *schedules);

    for (int rank = 0; rank < self->size; rank++) {
        team team;

        require(team_init(&team, trial->topology, NULL, self->size, rank), "simulator",
                "out of memory");
        build(self, &schedules[rank], &team);
        team_free(&team);
    }

    outputs all = run_symbolically(schedules, self->size, self->elements, trial->grain,
                                   trial->in_place && trial->method != EXCHANGE);
    for (int64_t cell = 0; cell < all.cells; cell++)
        verify_cell(self, all, cell);
    for (int rank = 0; rank < self->size; rank++)
        schedule_free(&schedules[rank]);
    heap_return(schedules);
    heap_return(all.terms);
}

static bool suits(const trial *self)
{
    team first;

    require(team_init(&first, self->topology, NULL, self->topology->size, 0), "simulator",
            "out of memory");

    bool suited = self->method == LEADER ? first.host_count == 1 && first.size > 1
                                         : self->method != SCATTER || team_is_one_level(&first);
    team_free(&first);
    return suited;
}

bool trial_run(const trial *self, rng *rng)
{
    int size = self->topology->size;
    plan plan = {.trial = self, .size = size, .elements = (int64_t)self->grain * self->grains};

    if (!suits(self))
        return false;
    plan.by_host = heap_take((size_t)size, sizeof(int));
    plan.host_sizes = heap_take((size_t)size, sizeof(int));
    plan.hosts = reference_hosts(&(reduction_spec){.count = size, .hosts = self->topology->hosts},
                                 plan.by_host, plan.host_sizes);
    if (self->method == SCATTER || self->method == RAILS)
        draw_shares(&plan, rng);
    if (self->method == EXCHANGE)
        draw_deal(&plan, rng);
    build_and_verify(&plan);

    heap_return(plan.by_host);
    heap_return(plan.host_sizes);
    heap_return(plan.bounds);
    heap_return(plan.owners);
    heap_return(plan.dealt);
    return true;
}
