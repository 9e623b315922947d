/* Sparse all-reduce. Ranks trade how many rows they have, and then which. From there on every rank
 * knows where every row is, so all choose the same way and no value needs an index beside it.
 *
 *   gather  every rank gets all rows, and reduces them all
 *   owner   a rank gets all copies of its share of the rows, reduces them and shares the result
 *   dense   an ordinary all-reduce of the rows that anyone touched, with holes for those not here
 */
#include <string.h>

#include "collectives.h"
#include "moves.h"
#include "rows.h"

typedef struct sparse {
    request *owner;
    int64_t row_bytes;
    row_list own;
    /* Each member's count, and their sum. */
    int64_t *counts;
    int64_t total;
    /* Each member's rows, or those of them that this rank reduces. */
    row_list *lists;
    /* Either all the lists' indices, end to end, or a flag for each row of the table. */
    int64_t *indices;
    bool *marks;
    row_list result;
} sparse;

static bool provide_result(batch *self, sparse *state)
{
    row_list *result = &state->result;
    char *indices;

    if (!batch_result(self, state->owner,
                      (result_form){ROUNDEL_RESULT_INDICES, .rows = result->count}, &indices) ||
        !batch_result(self, state->owner,
                      (result_form){ROUNDEL_RESULT_VALUES, .rows = result->count}, &result->values))
        return false;
    memcpy(indices, result->indices, (size_t)result->count * sizeof(int64_t));
    return true;
}

static row_list slice(const sparse *state, const row_list *list, span rows)
{
    return (row_list){rows.count, list->indices + rows.start,
                      list->values != NULL ? list->values + rows.start * state->row_bytes : NULL};
}

static piece values_of(const sparse *state, row_list list)
{
    return (piece){list.values, list.count * state->row_bytes};
}

/* Gives every list memory for its values, and describes that in a table. */
static piece *expect_values(batch *self, sparse *state)
{
    piece *table = pieces_new(self, 1);

    for (int i = 0; table != NULL && i < self->team->size; i++) {
        row_list *list = &state->lists[i];

        if (list->values == NULL)
            list->values = batch_allocate(self, list->count, (size_t)state->row_bytes);
        if (list->values == NULL)
            return NULL;
        table[i] = values_of(state, *list);
    }
    return table;
}

/* Dense */

static bool reduce_densely(batch *self, pass *out)
{
    sparse *state = self->state;
    int64_t width = state->row_bytes;
    int64_t taken = 0;

    for (int64_t row = 0; row < state->result.count; row++) {
        bool has_it =
            taken < state->own.count && state->own.indices[taken] == state->result.indices[row];

        if (!view_add(&out->input, row * width, has_it ? state->own.values + taken++ * width : NULL,
                      width))
            return false;
    }
    move_reduce(self, out, batch_params(self), state->result.count * width, EVERY_RANK);
    return view_add(&out->output, 0, state->result.values, state->result.count * width);
}

static bool after_marks(batch *self, pass *out)
{
    sparse *state = self->state;
    int64_t table_rows = state->owner->signature.table_rows;
    row_list *result = &state->result;

    result->indices = batch_allocate(self, MIN(state->total, table_rows), sizeof(int64_t));
    if (result->indices == NULL)
        return false;
    for (int64_t index = 0; index < table_rows; index++) {
        if (state->marks[index])
            result->indices[result->count++] = index;
    }
    return provide_result(self, state) && reduce_densely(self, out);
}

static bool combine_marks(batch *self, pass *out)
{
    sparse *state = self->state;
    int64_t table_rows = state->owner->signature.table_rows;

    state->marks = batch_allocate(self, table_rows, sizeof(bool));
    if (state->marks == NULL)
        return false;
    for (int64_t i = 0; i < state->own.count; i++)
        state->marks[state->own.indices[i]] = true;
    self->next = after_marks;
    return move_combine(self, out, state->marks, table_rows, ROUNDEL_BOOL, ROUNDEL_MAX);
}

/* Gather */

static bool reduce_gathered(batch *self, pass *out)
{
    sparse *state = self->state;

    (void)out;
    return rows_reduce(self, state->lists, &state->result);
}

static bool gather_values(batch *self, pass *out)
{
    const piece *table = expect_values(self, self->state);

    self->next = reduce_gathered;
    return table != NULL && move_gather(self, out, &table[self->team->index], table, 1);
}

/* Owner */

static row_list owned_by(const batch *self, int member)
{
    const sparse *state = self->state;

    return slice(state, &state->result, share_of(state->result.count, self->team->size, member));
}

static row_list part_within(const sparse *state, const row_list *list, row_list owned)
{
    int64_t start = owned.count > 0 ? rows_before(list, owned.indices[0]) : 0;
    int64_t end = owned.count > 0 ? rows_before(list, owned.indices[owned.count - 1] + 1) : 0;

    return slice(state, list, (span){start, end - start});
}

static bool share_owned(batch *self, pass *out)
{
    sparse *state = self->state;
    row_list owned = owned_by(self, self->team->index);
    piece *table = pieces_new(self, 1);

    if (table == NULL || !rows_reduce(self, state->lists, &owned))
        return false;
    for (int i = 0; i < self->team->size; i++)
        table[i] = values_of(state, owned_by(self, i));
    return move_gather(self, out, &table[self->team->index], table, 1);
}

static bool send_to_owners(batch *self, pass *out)
{
    sparse *state = self->state;
    row_list owned = owned_by(self, self->team->index);
    piece *outgoing = pieces_new(self, 1);

    if (outgoing == NULL)
        return false;
    for (int i = 0; i < self->team->size; i++) {
        outgoing[i] = values_of(state, part_within(state, &state->own, owned_by(self, i)));
        state->lists[i] = part_within(state, &state->lists[i], owned);
    }

    const piece *incoming = expect_values(self, state);
    self->next = share_owned;
    return incoming != NULL && move_exchange(self, out, outgoing, incoming, 1);
}

/* Choosing. Costs are in rows that reach a rank or, with several hosts, a host. */

static double cost_by_owner(const batch *self, int64_t touched)
{
    const sparse *state = self->state;
    int receivers = self->team->host_count > 1 ? self->team->host_count : self->team->size;

    return (double)state->total / receivers + (double)touched;
}

static bool after_indices(batch *self, pass *out)
{
    sparse *state = self->state;

    if (!rows_unite(self, state->indices, state->total, &state->result) ||
        !provide_result(self, state))
        return false;

    double by_owner = cost_by_owner(self, state->result.count);
    double densely = 2 * (double)state->result.count;
    if ((double)state->total <= MIN(by_owner, densely))
        return gather_values(self, out);
    return densely <= by_owner ? reduce_densely(self, out) : send_to_owners(self, out);
}

static bool gather_indices(batch *self, pass *out)
{
    sparse *state = self->state;
    piece own = {state->own.indices, state->own.count * (int64_t)sizeof(int64_t)};
    piece *table = pieces_new(self, 1);

    state->lists = batch_allocate(self, self->team->size, sizeof(row_list));
    state->indices = batch_allocate(self, state->total, sizeof(int64_t));
    if (table == NULL || state->lists == NULL || state->indices == NULL)
        return false;

    int64_t *next = state->indices;
    for (int i = 0; i < self->team->size; next += state->counts[i++]) {
        state->lists[i] = (row_list){state->counts[i], next, NULL};
        table[i] = (piece){next, state->counts[i] * (int64_t)sizeof(int64_t)};
    }
    state->lists[self->team->index].values = state->own.values;
    self->next = after_indices;
    return move_gather(self, out, &own, table, 1);
}

/* Flags can cost less than the lists, but they leave only the dense way. That loses most to the
 * owner's way if as many rows are touched as can be, so flags are chosen if they win even then. */
static bool after_counts(batch *self, pass *out)
{
    sparse *state = self->state;
    int64_t table_rows = state->owner->signature.table_rows;

    for (int i = 0; i < self->team->size; i++)
        state->total += state->counts[i];

    int64_t touched = MIN(state->total, table_rows);
    double extra_rows =
        2 * (double)touched - MIN(cost_by_owner(self, touched), (double)state->total);
    double by_marks = 2 * (double)table_rows + MAX(extra_rows, 0) * (double)state->row_bytes;
    double by_lists = (double)state->total * sizeof(int64_t);
    return by_marks < by_lists ? combine_marks(self, out) : gather_indices(self, out);
}

bool begin_sparse(batch *self, pass *out)
{
    sparse *state = batch_allocate(self, 1, sizeof *state);

    if (state == NULL || !rows_merge_own(self, &state->own))
        return false;
    state->owner = self->requests.head;
    state->row_bytes = signature_row_bytes(&state->owner->signature);
    state->counts = batch_allocate(self, self->team->size, sizeof(int64_t));
    if (state->counts == NULL)
        return false;

    state->counts[self->team->index] = state->own.count;
    self->state = state;
    self->next = after_counts;
    return move_gather_evenly(self, out, state->counts, sizeof(int64_t));
}
