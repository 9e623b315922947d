#include "job_plan.h"

#include <stdio.h>

#include "model/team.h"

enum {
    /* The least for which the smallest chunks that schedules cut still fit. */
    WINDOW_PER_RANK = 4096,
    /* With these windows, several chunks, and past the size at which the algorithm changes. */
    ROW_BITS = 11,
    /* Past the sizes at which it changes on the shortest of the long links. */
    LONG_LINK_ROW_BITS = 13,
    HOPS_PER_WINDOW = 6,
    SMALL_JOB_RANKS = 10,
    MAX_WIDTH = 5,
    MAX_SMALL_ROWS = 32
};

int submission_member(const submission *self, int rank)
{
    return find_rank(self->members.ranks, self->members.count, rank);
}

bool submission_is_submitted_by(const submission *self, int rank)
{
    int member = submission_member(self, rank);

    return member >= 0 && !self->absent[member];
}

static int draw_rank(const rank_list *among, rng *rng)
{
    return among->ranks[rng_below(rng, among->count)];
}

static void draw_machines(job_plan *self, rng *rng)
{
    static const int64_t thresholds[] = {0, 256, 8 << 10, 16 << 20};
    static const size_t capacities[] = {61, 1000, 16 << 10, 1 << 20};
    /* Mostly small, which is quick, and at times enough hosts for a relay between relays. */
    int size = 1 + rng_below(rng, one_in(rng, 12) ? MAX_RANKS : SMALL_JOB_RANKS);
    /* Only the ranks of one host match operations among themselves. */
    bool is_local = one_in(rng, 5);

    self->layout = is_local ? ONE_HOST : (layout)rng_below(rng, LAYOUT_COUNT);
    self->topology = lay_out(self->layout, size, rng);
    self->conditions.delay_bits = rng_below(rng, 12);
    self->conditions.fragments = !one_in(rng, 4);
    self->conditions.capacity = PICK(rng, capacities);
    self->conditions.window = (size_t)largest_host_of(&self->topology) * WINDOW_PER_RANK
                              << rng_below(rng, 3);
    self->tuning.algorithm = (algorithm)rng_below(rng, ALGORITHM_TREE);
    self->tuning.fusion_threshold = PICK(rng, thresholds);
    self->tuning.is_oversubscribed = one_in(rng, 2);
    self->tuning.has_shared_memory = is_local || one_in(rng, 2);
}

/* A hop counts once it is worth more than 64 KiB. A module's window stays small however long the
 * link is. */
static void draw_long_link(job_plan *self, rng *rng)
{
    static const int64_t hops[] = {65 << 10, 65 << 10, 256 << 10, 3 << 20};
    conditions *link = &self->conditions;

    link->hop_bytes = PICK(rng, hops);
    if (!one_in(rng, 4))
        link->window = MAX(link->window, (size_t)(HOPS_PER_WINDOW * link->hop_bytes));
    link->capacity = link->window;
    if (!one_in(rng, 4))
        self->tuning.algorithm = ALGORITHM_AUTO;
}

static void draw_network(job_plan *self, rng *rng)
{
    if (self->topology.host_count == 1)
        return;
    if (one_in(rng, 4))
        draw_long_link(self, rng);
    /* A large job has so many connections that their sessions would take most of the time. */
    if (one_in(rng, self->topology.size <= SMALL_JOB_RANKS ? 3 : 12)) {
        self->conditions.carrier = one_in(rng, 3) ? CLEAR_SESSIONS : SEALED_SESSIONS;
        self->conditions.reset_rarity = 2 << rng_below(rng, 7);
    }
}

static bool has_large_tensors(const job_plan *self)
{
    return self->conditions.hop_bytes > 0 && self->topology.size <= SMALL_JOB_RANKS;
}

static void draw_arithmetic(tensor *self, bool any_order, rng *rng)
{
    roundel_op *op = &self->op;
    bool sparse = op->collective == ROUNDEL_SPARSE_ALLREDUCE;
    /* A product of many ranks overflows, and where it does depends on the order. */
    roundel_reduction last = any_order ? ROUNDEL_MAX : ROUNDEL_PRODUCT;

    if (op->dtype == ROUNDEL_BOOL || !one_in(rng, 3))
        return;
    op->reduction = (roundel_reduction)rng_below(rng, 1 + (int)(sparse ? ROUNDEL_AVERAGE : last));
    op->prescale = one_in(rng, 4) ? 0.5 : 1;
    op->postscale = one_in(rng, 4) ? 3 : 1;
    if (op->dtype == ROUNDEL_FLOAT32 && reduction_adds(op->reduction) && !sparse && !any_order &&
        one_in(rng, 2))
        op->wire_dtype = one_in(rng, 2) ? ROUNDEL_FLOAT16 : ROUNDEL_BFLOAT16;
}

/* From tables that are dense to those in which no rank has a row. */
static void draw_zero_rows(tensor *self, rng *rng)
{
    roundel_op *op = &self->op;

    if (op->collective != ROUNDEL_ALLREDUCE || !reduction_adds(op->reduction) || !one_in(rng, 4))
        return;
    op->skips_zero_rows = 1;
    if (op->dtype != ROUNDEL_BOOL && one_in(rng, 4))
        op->postscale = -3;
    self->rows += 1 << (ROW_BITS - 2);
    self->sample.rarity = 1 << rng_below(rng, ROW_BITS);
    self->sample.width = self->width;
}

static void draw_tensor(tensor *self, const job_plan *job_plan, const submission *owner, rng *rng)
{
    /* Repeats make tensors that fuse. */
    static const roundel_collective collectives[] = {
        ROUNDEL_ALLREDUCE, ROUNDEL_ALLREDUCE, ROUNDEL_ALLREDUCE,      ROUNDEL_ALLREDUCE,
        ROUNDEL_ALLREDUCE, ROUNDEL_REDUCE,    ROUNDEL_REDUCE_SCATTER, ROUNDEL_BROADCAST,
        ROUNDEL_ALLGATHER, ROUNDEL_ALLTOALL,  ROUNDEL_BARRIER,        ROUNDEL_SPARSE_ALLREDUCE};
    roundel_op *op = &self->op;
    bool any_order = job_plan->tuning.algorithm == ALGORITHM_RING;

    if (op->collective == 0)
        op->collective = PICK(rng, collectives);
    op->dtype =
        one_in(rng, 3) ? (roundel_dtype)(1 + rng_below(rng, ROUNDEL_BOOL)) : ROUNDEL_FLOAT32;
    op->root = draw_rank(&owner->members, rng);
    if (collective_traits_of(op->collective)->reduces)
        draw_arithmetic(self, any_order, rng);

    self->sample = (sample){op->dtype, any_order ? EXACT : MIXED, .seed = random_next(&rng->state)};
    self->rows = rng_magnitude(rng, has_large_tensors(job_plan) ? LONG_LINK_ROW_BITS : ROW_BITS);
    if (collective_traits_of(op->collective)->ragged)
        self->rows = DIVIDE_UP(self->rows, owner->members.count);
    self->width = 1 + rng_below(rng, MAX_WIDTH);
    self->in_place = one_in(rng, 2);
    int64_t table_rows = 1 + rng_magnitude(rng, ROW_BITS);
    op->table_rows = op->collective == ROUNDEL_SPARSE_ALLREDUCE ? table_rows : 0;
    draw_zero_rows(self, rng);
}

static submission *add_submission(job_plan *self, int set, roundel_collective collective)
{
    submission *added = &self->submissions[self->submission_count++];

    *added = (submission){.set = set, .members = self->sets[set], .length = 1};
    added->tensors[0].op.collective = collective;
    return added;
}

static int draw_set(const job_plan *self, rng *rng)
{
    int set = rng_below(rng, self->set_count);

    return self->set_exists[set] ? set : 0;
}

static void pair_off(submission *self, rng *rng)
{
    int size = self->members.count;
    int first = rng_below(rng, size - 1);
    int second = first + 1 + rng_below(rng, size - 1 - first);

    self->members = (rank_list){2, {first, second}};
}

static void add_operations(job_plan *self, int number, rng *rng)
{
    bool sends = self->topology.size > 1 && one_in(rng, self->send_rarity);
    submission *added = sends ? add_submission(self, 0, ROUNDEL_SEND)
                              : add_submission(self, draw_set(self, rng), 0);
    bool ordered = self->uses_ordered_mode && one_in(rng, 4) && !sends;
    int priority = one_in(rng, self->priority_rarity) ? rng_below(rng, 4) - 1 : 0;

    if (sends)
        pair_off(added, rng);
    else if (one_in(rng, 5))
        added->length = 2 + rng_below(rng, MAX_GROUP - 1);
    if (!one_in(rng, 5))
        (void)snprintf(added->name, sizeof added->name, "t%d", number);
    for (tensor *each = added->tensors; each < added->tensors + added->length; each++) {
        each->op.ordered = ordered;
        each->op.priority = priority;
        draw_tensor(each, self, added, rng);
    }
}

/* Each member but one runs out of data at some op group of the round. */
static void add_join(job_plan *self, int first, rng *rng)
{
    int join = self->submission_count;
    const submission *added = add_submission(self, draw_set(self, rng), ROUNDEL_JOIN);
    int stays = rng_below(rng, added->members.count);

    for (int member = 0; member < added->members.count; member++) {
        int stop = member == stays ? join : first + rng_below(rng, 2 * (join - first));

        for (submission *each = self->submissions + MIN(stop, join); each < added; each++) {
            if (each->set != added->set || submission_op(each)->ordered ||
                submission_op(each)->collective == ROUNDEL_SEND)
                continue;
            each->absent[member] = true;
            each->join = join;
        }
    }
}

static void decide_outcome(submission *self, rng *rng)
{
    const roundel_op *last = &self->tensors[self->length - 1].op;
    int present = 0;

    for (int member = 0; member < self->members.count; member++)
        present += !self->absent[member];
    for (const tensor *each = self->tensors; each < self->tensors + self->length; each++) {
        if (collective_traits_of(each->op.collective)->has_root &&
            !submission_is_submitted_by(self, each->op.root))
            self->expected = ROUNDEL_ERROR_INVALID;
    }

    self->odd_rank = draw_rank(&self->members, rng);
    if (present < 2 || !collective_traits_of(last->collective)->has_tensor ||
        !submission_is_submitted_by(self, self->odd_rank) || !one_in(rng, 10))
        return;
    self->disagreement = last->ordered || one_in(rng, 2) ? WIDER_ROWS : HIGHER_PRIORITY;
    self->expected = ROUNDEL_ERROR_MISMATCH;
}

static void add_set(job_plan *self, rng *rng)
{
    rank_list *set = &self->sets[self->set_count];
    int certain = rng_below(rng, self->topology.size);
    int rarity = 2 + rng_below(rng, 3);

    for (int rank = 0; rank < self->topology.size; rank++) {
        if (rank == certain || one_in(rng, rarity))
            set->ranks[set->count++] = rank;
    }
    self->set_exists[self->set_count] = true;
    add_submission(self, 0, COLLECTIVE_ADD_SET)->set = self->set_count++;
}

/* A second one beside it makes some ranks piggyback and others not. */
static void add_small_allreduces(job_plan *self, rng *rng)
{
    for (int number = one_in(rng, 3); number >= 0; number--) {
        submission *added = add_submission(self, 0, ROUNDEL_ALLREDUCE);
        tensor *usual = &self->small_allreduce;

        /* As in training, the same one comes again with other data. */
        if (usual->rows == 0 || one_in(rng, 5)) {
            *usual = added->tensors[0];
            draw_tensor(usual, self, added, rng);
            usual->rows = 1 + usual->rows % MAX_SMALL_ROWS;
        }
        usual->sample.seed = random_next(&rng->state);
        usual->op.ordered = self->uses_ordered_mode && one_in(rng, 4);
        added->tensors[0] = *usual;
        if (!one_in(rng, 4))
            (void)snprintf(added->name, sizeof added->name, "t%d", number);
    }
}

static void add_round(job_plan *self, rng *rng)
{
    int first = self->submission_count;
    int doomed = draw_set(self, rng);

    if (self->set_count < MAX_SETS && one_in(rng, 3)) {
        add_set(self, rng);
    } else if (doomed > 0 && one_in(rng, 5)) {
        self->set_exists[doomed] = false;
        add_submission(self, 0, COLLECTIVE_REMOVE_SET)->set = doomed;
    } else {
        if (self->mostly_blocks && !one_in(rng, 6))
            add_small_allreduces(self, rng);
        else
            for (int number = rng_below(rng, MAX_SUBMITS_A_ROUND - 1); number >= 0; number--)
                add_operations(self, number, rng);
        if (one_in(rng, 3))
            add_join(self, first, rng);
        for (int i = first; i < self->submission_count; i++)
            decide_outcome(&self->submissions[i], rng);
    }
    self->round_starts[++self->round_count] = self->submission_count;
}

void job_plan_draw(job_plan *self, rng *rng)
{
    static const ending endings[] = {RUNS_TO_THE_END, RUNS_TO_THE_END, CRASH, CRASH_WHILE_SENDING,
                                     EARLY_SHUTDOWN};
    int submits = 0;

    draw_machines(self, rng);
    draw_network(self, rng);
    self->uses_ordered_mode = one_in(rng, 2);
    self->mostly_blocks = one_in(rng, 4);
    if (self->mostly_blocks)
        self->tuning.algorithm = ALGORITHM_AUTO;
    self->priority_rarity = 1 << rng_below(rng, self->topology.host_count == 1 ? 7 : 3);
    self->send_rarity = one_in(rng, 4) ? 1 + rng_below(rng, 2) : 8;
    self->conditions.needs_flush = one_in(rng, 3);
    self->tuning.pair_lanes = rng_below(rng, 4);
    for (int rank = 0; rank < self->topology.size; rank++)
        self->sets[0].ranks[self->sets[0].count++] = rank;
    self->set_exists[self->set_count++] = true;
    for (int rounds = 2 + rng_below(rng, MAX_ROUNDS - 1); rounds > 0; rounds--)
        add_round(self, rng);

    for (int i = 0; i < self->submission_count; i++) {
        for (int rank = 0; rank < self->topology.size; rank++)
            submits += submission_is_submitted_by(&self->submissions[i], rank);
    }
    self->ending = PICK(rng, endings);
    /* The sequencer has the most to leave unfinished. */
    self->victim = one_in(rng, 2) ? 0 : rng_below(rng, self->topology.size);
    self->submits_before_ending = 1 + rng_below(rng, submits);
}
