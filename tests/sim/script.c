#include "script.h"

#include <stdio.h>

#include "model/team.h"

enum {
    /* The least for which the smallest chunks that schedules cut still fit. */
    WINDOW_PER_RANK = 4096,
    /* With these windows, several chunks, and past the size at which the algorithm changes. */
    ROW_BITS = 11,
    MAX_WIDTH = 5
};

int unit_member(const unit *self, int rank)
{
    return find_rank(self->members.ranks, self->members.count, rank);
}

bool unit_is_submitted_by(const unit *self, int rank)
{
    int member = unit_member(self, rank);

    return member >= 0 && !self->absent[member];
}

static int draw_rank(const rank_list *among, dice *dice)
{
    return among->ranks[roll(dice, among->count)];
}

static void draw_machines(script *self, dice *dice)
{
    static const int64_t thresholds[] = {0, 256, 8 << 10, 16 << 20};
    static const size_t capacities[] = {61, 1000, 16 << 10, 1 << 20};
    /* Mostly small, which is quick, and at times enough hosts for a relay between relays. */
    int size = 1 + roll(dice, one_in(dice, 12) ? MAX_RANKS : 10);

    self->layout = (layout)roll(dice, LAYOUT_COUNT);
    self->topology = lay_out(self->layout, size, dice);
    self->conditions.delay_bits = roll(dice, 12);
    self->conditions.fragments = !one_in(dice, 4);
    self->conditions.capacity = PICK(dice, capacities);
    self->conditions.window = (size_t)largest_host_of(&self->topology) * WINDOW_PER_RANK
                              << roll(dice, 3);
    self->tuning.algorithm = (algorithm)roll(dice, ALGORITHM_TREE);
    self->tuning.fusion_threshold = PICK(dice, thresholds);
    self->tuning.lends = one_in(dice, 2);
}

static void draw_arithmetic(tensor *self, bool any_order, dice *dice)
{
    roundel_op *op = &self->op;
    bool sparse = op->collective == ROUNDEL_SPARSE_ALLREDUCE;
    /* A product of many ranks overflows, and where it does depends on the order. */
    roundel_reduction last = any_order ? ROUNDEL_MAX : ROUNDEL_PRODUCT;

    if (op->dtype == ROUNDEL_BOOL || !one_in(dice, 3))
        return;
    op->reduction = (roundel_reduction)roll(dice, 1 + (int)(sparse ? ROUNDEL_AVERAGE : last));
    op->prescale = one_in(dice, 4) ? 0.5 : 1;
    op->postscale = one_in(dice, 4) ? 3 : 1;
    if (op->dtype == ROUNDEL_FLOAT32 && reduction_adds(op->reduction) && !sparse && !any_order &&
        one_in(dice, 2))
        op->wire_dtype = one_in(dice, 2) ? ROUNDEL_FLOAT16 : ROUNDEL_BFLOAT16;
}

static void draw_tensor(tensor *self, const script *script, const unit *owner, dice *dice)
{
    /* Repeats make tensors that fuse. */
    static const roundel_collective collectives[] = {
        ROUNDEL_ALLREDUCE, ROUNDEL_ALLREDUCE, ROUNDEL_ALLREDUCE,      ROUNDEL_ALLREDUCE,
        ROUNDEL_ALLREDUCE, ROUNDEL_REDUCE,    ROUNDEL_REDUCE_SCATTER, ROUNDEL_BROADCAST,
        ROUNDEL_ALLGATHER, ROUNDEL_ALLTOALL,  ROUNDEL_BARRIER,        ROUNDEL_SPARSE_ALLREDUCE};
    roundel_op *op = &self->op;
    bool any_order = script->tuning.algorithm == ALGORITHM_RING;

    if (op->collective == 0)
        op->collective = PICK(dice, collectives);
    op->dtype = one_in(dice, 3) ? (roundel_dtype)(1 + roll(dice, ROUNDEL_BOOL)) : ROUNDEL_FLOAT32;
    op->root = draw_rank(&owner->members, dice);
    if (collective_traits_of(op->collective)->reduces)
        draw_arithmetic(self, any_order, dice);

    self->sample = (sample){op->dtype, any_order ? EXACT : MIXED, random_next(&dice->state)};
    self->rows = roll_magnitude(dice, ROW_BITS);
    if (collective_traits_of(op->collective)->ragged)
        self->rows = DIVIDE_UP(self->rows, owner->members.count);
    self->width = 1 + roll(dice, MAX_WIDTH);
    self->in_place = one_in(dice, 2);
    int64_t table_rows = 1 + roll_magnitude(dice, ROW_BITS);
    op->table_rows = op->collective == ROUNDEL_SPARSE_ALLREDUCE ? table_rows : 0;
}

static unit *add_unit(script *self, int set, roundel_collective collective)
{
    unit *added = &self->units[self->unit_count++];

    *added = (unit){.set = set, .members = self->sets[set], .length = 1};
    added->tensors[0].op.collective = collective;
    return added;
}

static int draw_set(const script *self, dice *dice)
{
    int set = roll(dice, self->set_count);

    return self->set_exists[set] ? set : 0;
}

static void pair_off(unit *self, dice *dice)
{
    int size = self->members.count;
    int first = roll(dice, size - 1);
    int second = first + 1 + roll(dice, size - 1 - first);

    self->members = (rank_list){2, {first, second}};
}

static void add_operations(script *self, int number, dice *dice)
{
    bool sends = self->topology.size > 1 && one_in(dice, 8);
    unit *added = sends ? add_unit(self, 0, ROUNDEL_SEND) : add_unit(self, draw_set(self, dice), 0);
    bool ordered = self->uses_ordered_mode && one_in(dice, 4) && !sends;
    int priority = one_in(dice, self->priority_rarity) ? roll(dice, 4) - 1 : 0;

    if (sends)
        pair_off(added, dice);
    else if (one_in(dice, 5))
        added->length = 2 + roll(dice, MAX_GROUP - 1);
    if (!one_in(dice, 5))
        (void)snprintf(added->name, sizeof added->name, "t%d", number);
    for (tensor *each = added->tensors; each < added->tensors + added->length; each++) {
        each->op.ordered = ordered;
        each->op.priority = priority;
        draw_tensor(each, self, added, dice);
    }
}

/* Each member but one runs out of data at some op group of the round. */
static void add_join(script *self, int first, dice *dice)
{
    int join = self->unit_count;
    const unit *added = add_unit(self, draw_set(self, dice), ROUNDEL_JOIN);
    int stays = roll(dice, added->members.count);

    for (int member = 0; member < added->members.count; member++) {
        int stop = member == stays ? join : first + roll(dice, 2 * (join - first));

        for (unit *each = self->units + MIN(stop, join); each < added; each++) {
            if (each->set != added->set || unit_op(each)->ordered ||
                unit_op(each)->collective == ROUNDEL_SEND)
                continue;
            each->absent[member] = true;
            each->join = join;
        }
    }
}

static void decide_outcome(unit *self, dice *dice)
{
    const roundel_op *last = &self->tensors[self->length - 1].op;
    int present = 0;

    for (int member = 0; member < self->members.count; member++)
        present += !self->absent[member];
    for (const tensor *each = self->tensors; each < self->tensors + self->length; each++) {
        if (collective_traits_of(each->op.collective)->has_root &&
            !unit_is_submitted_by(self, each->op.root))
            self->expected = ROUNDEL_ERROR_INVALID;
    }

    self->dissenter = draw_rank(&self->members, dice);
    if (present < 2 || !collective_traits_of(last->collective)->has_tensor ||
        !unit_is_submitted_by(self, self->dissenter) || !one_in(dice, 10))
        return;
    self->discord = last->ordered || one_in(dice, 2) ? WIDER_ROWS : HIGHER_PRIORITY;
    self->expected = ROUNDEL_ERROR_MISMATCH;
}

static void add_set(script *self, dice *dice)
{
    rank_list *set = &self->sets[self->set_count];
    int certain = roll(dice, self->topology.size);
    int rarity = 2 + roll(dice, 3);

    for (int rank = 0; rank < self->topology.size; rank++) {
        if (rank == certain || one_in(dice, rarity))
            set->ranks[set->count++] = rank;
    }
    self->set_exists[self->set_count] = true;
    add_unit(self, 0, COLLECTIVE_ADD_SET)->set = self->set_count++;
}

static void add_round(script *self, dice *dice)
{
    int first = self->unit_count;
    int doomed = draw_set(self, dice);

    if (self->set_count < MAX_SETS && one_in(dice, 3)) {
        add_set(self, dice);
    } else if (doomed > 0 && one_in(dice, 5)) {
        self->set_exists[doomed] = false;
        add_unit(self, 0, COLLECTIVE_REMOVE_SET)->set = doomed;
    } else {
        for (int number = roll(dice, MAX_UNITS_A_ROUND - 1); number >= 0; number--)
            add_operations(self, number, dice);
        if (one_in(dice, 3))
            add_join(self, first, dice);
        for (int i = first; i < self->unit_count; i++)
            decide_outcome(&self->units[i], dice);
    }
    self->round_starts[++self->round_count] = self->unit_count;
}

void script_draw(script *self, dice *dice)
{
    static const ending endings[] = {RUNS_TO_THE_END, RUNS_TO_THE_END, CRASH, CRASH_IN_MID_SPEECH,
                                     EARLY_SHUTDOWN};
    int submits = 0;

    draw_machines(self, dice);
    self->uses_ordered_mode = one_in(dice, 2);
    self->priority_rarity = 1 << roll(dice, 3);
    for (int rank = 0; rank < self->topology.size; rank++)
        self->sets[0].ranks[self->sets[0].count++] = rank;
    self->set_exists[self->set_count++] = true;
    for (int rounds = 2 + roll(dice, MAX_ROUNDS - 1); rounds > 0; rounds--)
        add_round(self, dice);

    for (int i = 0; i < self->unit_count; i++) {
        for (int rank = 0; rank < self->topology.size; rank++)
            submits += unit_is_submitted_by(&self->units[i], rank);
    }
    self->ending = PICK(dice, endings);
    /* The sequencer has the most to leave unfinished. */
    self->victim = one_in(dice, 2) ? 0 : roll(dice, self->topology.size);
    self->submits_before_ending = 1 + roll(dice, submits);
}
