/* Adasum. Every rank collects its share of each tensor from all the others, and goes up the tree
 * with them. A level needs dot products over whole tensors, so the ranks add up their parts of
 * those first. At the top they gather the shares.
 *
 * Each tensor is shared out by itself, so its result does not depend on what it is fused with. */
#include "kernels/adasum.h"
#include "collectives.h"
#include "moves.h"

typedef struct pair {
    double *left;
    const double *right;
} pair;

typedef struct adasum {
    /* The elements in this rank's shares of all the tensors. */
    int64_t length;
    /* For each member in turn: its values as they arrived, and as doubles. */
    char *arrived;
    double *values;
    /* Where each member's share of each result goes. */
    piece *shares;

    /* The level: how far apart the two of a pair are, in ranks or, further up, in hosts. */
    bool across_hosts;
    int distance;
    pair *pairs;
    int pair_count;
    /* For each pair and tensor. */
    dot_products *products;
} adasum;

static double *values_at(const batch *self, int host, int local)
{
    const adasum *state = self->state;

    return state->values + team_index_at(self->team, host, local) * state->length;
}

static int64_t own_count(const batch *self, const request *owner)
{
    return share_of(owner->count, self->team->size, self->team->index).count;
}

/* Moves up to the next level that has any pairs. There are none once the top is reached. */
static void next_level(batch *self, adasum *state)
{
    const team *team = self->team;
    int step = state->distance = MAX(2 * state->distance, 1);

    if (!state->across_hosts && step >= team->largest_host) {
        state->across_hosts = true;
        step = state->distance = 1;
    }
    state->pair_count = 0;
    for (int host = 0; state->across_hosts && host + step < team->host_count; host += 2 * step)
        state->pairs[state->pair_count++] =
            (pair){values_at(self, host, 0), values_at(self, host + step, 0)};
    for (int host = 0; !state->across_hosts && host < team->host_count; host++) {
        for (int local = 0; local + step < team_host_size(team, host); local += 2 * step)
            state->pairs[state->pair_count++] =
                (pair){values_at(self, host, local), values_at(self, host, local + step)};
    }
}

static void visit_pairs(batch *self, adasum *state, adasum_kernel *kernel)
{
    dot_products *products = state->products;

    for (int i = 0; i < state->pair_count; i++) {
        int64_t offset = 0;

        EACH_REQUEST (self) {
            int64_t count = own_count(self, each);

            kernel(state->pairs[i].left + offset, state->pairs[i].right + offset, count,
                   products++);
            offset += count;
        }
    }
}

static bool gather_result(batch *self, pass *out)
{
    adasum *state = self->state;
    const piece *own = state->shares + (size_t)self->team->index * self->length;
    const double *result = values_at(self, 0, 0);
    size_t column = 0;

    EACH_REQUEST (self) {
        int64_t count = own_count(self, each);

        adasum_store(own[column++].data, result, count, self->kernels, batch_params(self));
        result += count;
    }
    return move_gather(self, out, own, state->shares, self->length);
}

static bool run_level(batch *self, pass *out)
{
    adasum *state = self->state;

    visit_pairs(self, state, adasum_combine);
    next_level(self, state);
    if (state->pair_count == 0)
        return gather_result(self, out);

    int64_t doubles = (int64_t)((size_t)state->pair_count * self->length *
                                (sizeof(dot_products) / sizeof(double)));
    visit_pairs(self, state, adasum_measure);
    self->next = run_level;
    return move_combine(self, out, state->products, doubles, ROUNDEL_FLOAT64, ROUNDEL_SUM);
}

static bool load_values(batch *self, pass *out)
{
    adasum *state = self->state;

    adasum_load(state->values, state->arrived, state->length * self->team->size, self->kernels,
                batch_params(self));
    return run_level(self, out);
}

/* Fills in one tensor's column of the tables. A joined rank gives zeros, which change nothing. */
static bool share_out(batch *self, const request *owner, size_t column, piece *outgoing)
{
    adasum *state = self->state;
    int64_t width = (int64_t)dtype_bytes(owner->signature.params.dtype);
    bool has_buffers = owner->input != NULL && owner->output != NULL;
    char *output = has_buffers ? owner->output : batch_allocate(self, owner->count, (size_t)width);
    const char *input = has_buffers ? owner->input : output;

    for (int i = 0; output != NULL && i < self->team->size; i++) {
        span share = share_of(owner->count, self->team->size, i);
        size_t cell = (size_t)i * self->length + column;

        outgoing[cell] = (piece){offset_by(input, share.start * width), share.count * width};
        state->shares[cell] = (piece){output + share.start * width, share.count * width};
    }
    return output != NULL;
}

bool begin_adasum(batch *self, pass *out)
{
    int members = self->team->size;
    size_t width = dtype_bytes(batch_params(self)->dtype);
    adasum *state = self->state = batch_allocate(self, 1, sizeof *state);
    piece *outgoing = pieces_new(self, self->length);
    piece *incoming = pieces_new(self, self->length);
    size_t column = 0;

    if (state == NULL || outgoing == NULL || incoming == NULL)
        return false;
    EACH_REQUEST (self)
        state->length += own_count(self, each);
    state->arrived = batch_allocate(self, state->length * members, width);
    state->values = batch_allocate(self, state->length * members, sizeof(double));
    state->shares = pieces_new(self, self->length);
    state->pairs = batch_allocate(self, members, sizeof(pair));
    state->products = batch_allocate(self, members, self->length * sizeof(dot_products));
    if (state->arrived == NULL || state->values == NULL || state->shares == NULL ||
        state->pairs == NULL || state->products == NULL)
        return false;

    EACH_REQUEST (self) {
        if (!share_out(self, each, column++, outgoing))
            return false;
    }
    for (size_t i = 0, bytes = (size_t)state->length * width; i < (size_t)members; i++)
        incoming[i * self->length] = (piece){state->arrived + i * bytes, (int64_t)bytes};
    self->next = load_values;
    return move_exchange(self, out, outgoing, incoming, self->length);
}
