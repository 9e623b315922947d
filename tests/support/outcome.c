#include "outcome.h"

reduction_spec trial_recipe(const trial *self)
{
    reduction_spec reduction_spec = {.reduction = self->op.reduction,
                                     .prescale = self->op.prescale,
                                     .postscale = self->op.postscale,
                                     .count = self->job->size,
                                     .hosts = self->job->hosts,
                                     .wire_dtype = self->op.wire_dtype};

    if (self->member_set != NULL) {
        reduction_spec.count = self->member_set->count;
        reduction_spec.ranks = self->member_set->ranks;
        reduction_spec.hosts = self->member_set->hosts;
        reduction_spec.joined = self->member_set->joined;
    }
    return reduction_spec;
}

sample trial_sample(const trial *self)
{
    const roundel_op *op = &self->op;
    sample sample = {op->dtype, self->job->value_kind, self->seed, self->rarity, trial_width(self)};
    bool is_integer = op->dtype <= ROUNDEL_UINT64;
    bool is_plain_sum = op->reduction == ROUNDEL_SUM && op->prescale == 0 && op->postscale == 0;

    /* Adasum jumps where a vector is zero, and small whole numbers often cancel. */
    if (op->reduction == ROUNDEL_ADASUM)
        sample.value_kind = MIXED;
    /* Here nothing promises whether a rank's duplicates wrap round or saturate. */
    if (op->collective == ROUNDEL_SPARSE_ALLREDUCE && is_integer && !is_plain_sum)
        sample.value_kind = EXACT;
    return sample;
}

static int member_count(const trial *self)
{
    return self->member_set != NULL ? self->member_set->count : self->job->size;
}

int trial_rank_of(const trial *self, int member)
{
    return self->member_set != NULL ? self->member_set->ranks[member] : member;
}

int trial_own_place(const trial *self)
{
    return self->member_set != NULL ? member_set_place(self->member_set, self->job->rank)
                                    : self->job->rank;
}

int64_t trial_width(const trial *self)
{
    int64_t width = 1;

    for (int i = 0; i < self->row_dimensions; i++)
        width *= self->row_shape[i];
    return width;
}

size_t trial_row_bytes(const trial *self)
{
    return (size_t)trial_width(self) * reference_bytes(self->op.dtype);
}

/* Random bits that every rank can work out. */
static uint64_t bits_for(const trial *self, int member, int64_t position)
{
    uint64_t state = ~self->seed;

    state = random_next(&state) + (uint64_t)member;
    state = random_next(&state) + (uint64_t)position;
    return random_next(&state);
}

static int64_t spread_rows(const trial *self, int from, int to)
{
    int members = member_count(self);
    uint64_t choices = 2 * (uint64_t)self->rows + 1;

    if (self->member_set != NULL && self->member_set->joined[from])
        return 0;
    if (self->spread == EVEN)
        return self->rows;
    if (self->spread == BALANCED)
        return (int64_t)(bits_for(self, 0, -1 - (to - from + members) % members) % choices);

    int64_t drawn = (int64_t)(bits_for(self, from, -1 - to) % choices);
    if (self->spread == UNEVEN)
        return drawn;
    return self->seed % (uint64_t)members == (uint64_t)from ? 0 : drawn + 1;
}

int64_t trial_passed_rows(const trial *self, int from, int to)
{
    return spread_rows(self, from, self->op.collective == ROUNDEL_ALLTOALL ? to : 0);
}

static int64_t rows_dealt_before(const trial *self, int from, int to)
{
    int64_t rows = 0;

    for (int earlier = 0; earlier < to; earlier++)
        rows += trial_passed_rows(self, from, earlier);
    return rows;
}

static int64_t rows_received_before(const trial *self, int from)
{
    int place = trial_own_place(self);
    int64_t rows = 0;

    for (int earlier = 0; earlier < from; earlier++)
        rows += trial_passed_rows(self, earlier, place);
    return rows;
}

static int64_t share_of(const trial *self, int member)
{
    return self->rows / member_count(self) + (member < self->rows % member_count(self));
}

int64_t trial_input_rows(const trial *self, int member)
{
    switch (self->op.collective) {
    case ROUNDEL_ALLGATHER:
    case ROUNDEL_SPARSE_ALLREDUCE:
        return spread_rows(self, member, 0);
    case ROUNDEL_ALLTOALL:
        return rows_dealt_before(self, member, member_count(self));
    default:
        return self->rows;
    }
}

int64_t trial_output_rows(const trial *self)
{
    switch (self->op.collective) {
    case ROUNDEL_ALLGATHER:
    case ROUNDEL_ALLTOALL:
        return rows_received_before(self, member_count(self));
    case ROUNDEL_REDUCE_SCATTER:
        return share_of(self, trial_own_place(self));
    case ROUNDEL_REDUCE:
        return self->op.root == self->job->rank ? self->rows : 0;
    case ROUNDEL_SEND:
    case ROUNDEL_SPARSE_ALLREDUCE:
        return 0;
    default:
        return self->rows;
    }
}

int64_t trial_own_first_row(const trial *self)
{
    int place = trial_own_place(self);
    int64_t first = 0;

    if (self->op.collective == ROUNDEL_ALLGATHER)
        return rows_received_before(self, place);
    for (int member = 0; member < place && self->op.collective == ROUNDEL_REDUCE_SCATTER; member++)
        first += share_of(self, member);
    return first;
}

int64_t trial_index(const trial *self, int member, int64_t row)
{
    uint64_t bits = bits_for(self, member, row);
    int64_t choices = self->hot_rows > 0 ? self->hot_rows : self->op.table_rows;

    if (self->draw_index != NULL)
        return self->draw_index(bits);
    /* Counted from the end, so that the last row is always among the choices. */
    return self->op.table_rows - 1 -
           (int64_t)(bits % (uint64_t)choices) * (self->op.table_rows / choices);
}

static void fill_with_passed_rows(const trial *self, char *out)
{
    int place = trial_own_place(self);
    int64_t width = trial_width(self);

    for (int from = 0; from < member_count(self); from++) {
        int64_t rows = trial_passed_rows(self, from, place);
        int64_t first =
            self->op.collective == ROUNDEL_ALLTOALL ? rows_dealt_before(self, from, place) : 0;

        reference_fill(out, trial_sample(self), trial_rank_of(self, from), first * width,
                       rows * width);
        out += (size_t)rows * trial_row_bytes(self);
    }
}

outcome dense_outcome(const trial *self)
{
    outcome wanted = {.rows = trial_output_rows(self)};
    int64_t count = wanted.rows * trial_width(self);
    reduction_spec reduction_spec = trial_recipe(self);

    wanted.values = allocate((size_t)wanted.rows * trial_row_bytes(self));
    switch (self->op.collective) {
    case ROUNDEL_BROADCAST:
        reference_fill(wanted.values, trial_sample(self), self->op.root, 0, count);
        break;
    case ROUNDEL_RECEIVE:
        reference_fill(wanted.values, trial_sample(self), self->sender, 0, count);
        break;
    case ROUNDEL_ALLGATHER:
    case ROUNDEL_ALLTOALL:
        fill_with_passed_rows(self, wanted.values);
        break;
    default:
        reference_reduce(wanted.values, trial_sample(self), &reduction_spec,
                         trial_own_first_row(self) * trial_width(self), count);
    }
    return wanted;
}
