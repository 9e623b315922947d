/* Adasum. Every rank collects its share of each tensor from all the others, and goes up the tree
 * with them. A level needs dot products over whole tensors, so the ranks add up their parts of
 * those first. At the top they gather the shares.
 *
 * Each tensor is shared out by itself, so its result does not depend on what it is fused with. */
#include <string.h>

#include "collectives.h"
#include "kernels/adasum.h"
#include "moves.h"

typedef struct pair {
    double *left;
    const double *right;
    /* Of the tensor that is being measured. */
    running_products running;
} pair;

/* This rank's share of one tensor, among its shares of all the tensors end to end. */
typedef struct own_share {
    const request *tensor;
    size_t column;
    span elements;
} own_share;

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
    /* Where the current loop is. */
    own_share current;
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
            (pair){.left = values_at(self, host, 0), values_at(self, host + step, 0)};
    for (int host = 0; !state->across_hosts && host < team->host_count; host++) {
        for (int local = 0; local + step < team_host_size(team, host); local += 2 * step)
            state->pairs[state->pair_count++] =
                (pair){.left = values_at(self, host, local), values_at(self, host, local + step)};
    }
}

/* Takes off the front of `rest` the elements that are of one tensor, which becomes the current one.
 * A loop over the shares calls it from their start to their end. */
static span take_part(batch *self, span *rest)
{
    own_share *at = &((adasum *)self->state)->current;

    if (rest->start == 0)
        *at = (own_share){self->requests.head, 0, {0, own_count(self, self->requests.head)}};
    while (rest->start == at->elements.start + at->elements.count) {
        const request *next = at->tensor->next;

        *at = (own_share){next, at->column + 1, {rest->start, own_count(self, next)}};
    }

    int64_t left_in_tensor = at->elements.start + at->elements.count - rest->start;
    span part = {rest->start, MIN(rest->count, left_in_tensor)};
    *rest = (span){part.start + part.count, rest->count - part.count};
    return part;
}

static dot_products *current_products(const batch *self, int pair_index)
{
    const adasum *state = self->state;

    return &state->products[(size_t)pair_index * self->length + state->current.column];
}

static bool measure_slice(batch *self, pass *out, span rest)
{
    adasum *state = self->state;

    (void)out;
    while (rest.count > 0) {
        span part = take_part(self, &rest);

        for (int i = 0; i < state->pair_count; i++) {
            pair *each = &state->pairs[i];

            adasum_measure(&each->running, each->left + part.start, each->right + part.start,
                           part.count);
            if (each->running.count == state->current.elements.count) {
                adasum_total(&each->running, current_products(self, i));
                each->running = (running_products){0};
            }
        }
    }
    return true;
}

static bool combine_slice(batch *self, pass *out, span rest)
{
    const adasum *state = self->state;

    (void)out;
    while (rest.count > 0) {
        span part = take_part(self, &rest);

        for (int i = 0; i < state->pair_count; i++)
            adasum_combine(state->pairs[i].left + part.start, state->pairs[i].right + part.start,
                           part.count, current_products(self, i));
    }
    return true;
}

static const piece *own_results(const batch *self)
{
    const adasum *state = self->state;

    return state->shares + (size_t)self->team->index * self->length;
}

static bool store_slice(batch *self, pass *out, span rest)
{
    const own_share *at = &((const adasum *)self->state)->current;
    int64_t width = (int64_t)dtype_bytes(batch_params(self)->dtype);

    (void)out;
    while (rest.count > 0) {
        span part = take_part(self, &rest);
        char *share = own_results(self)[at->column].data;

        adasum_store(share + (part.start - at->elements.start) * width,
                     values_at(self, 0, 0) + part.start, part.count, self->kernels,
                     batch_params(self));
    }
    return true;
}

static bool load_slice(batch *self, pass *out, span elements)
{
    const adasum *state = self->state;
    int64_t width = (int64_t)dtype_bytes(batch_params(self)->dtype);

    (void)out;
    adasum_load(state->values + elements.start, state->arrived + elements.start * width,
                elements.count, self->kernels, batch_params(self));
    return true;
}

static bool loop_over_shares(batch *self, pass *out, slice_body *body, phase *then)
{
    const adasum *state = self->state;
    size_t bytes = (size_t)MAX(state->pair_count, 1) * 2 * sizeof(double);

    return batch_loop(self, out, (sliced_loop){body, state->length, bytes, .then = then});
}

static bool gather_result(batch *self, pass *out)
{
    const adasum *state = self->state;

    return move_gather(self, out, own_results(self), state->shares, self->length);
}

static size_t product_bytes(const batch *self)
{
    const adasum *state = self->state;

    return (size_t)state->pair_count * self->length * sizeof(dot_products);
}

static phase combine_pairs;

static bool add_up_products(batch *self, pass *out)
{
    const adasum *state = self->state;

    self->next = combine_pairs;
    return move_combine(self, out, state->products, (int64_t)(product_bytes(self) / sizeof(double)),
                        ROUNDEL_FLOAT64, ROUNDEL_SUM);
}

static bool go_up(batch *self, pass *out)
{
    adasum *state = self->state;

    next_level(self, state);
    if (state->pair_count == 0)
        return loop_over_shares(self, out, store_slice, gather_result);

    /* No slice comes to a tensor of which this rank has no share. */
    memset(state->products, 0, product_bytes(self));
    return loop_over_shares(self, out, measure_slice, add_up_products);
}

static bool combine_pairs(batch *self, pass *out)
{
    return loop_over_shares(self, out, combine_slice, go_up);
}

static bool load_values(batch *self, pass *out)
{
    const adasum *state = self->state;

    return batch_loop(self, out,
                      (sliced_loop){load_slice, state->length * self->team->size,
                                    2 * sizeof(double), .then = go_up});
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
