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
    /* How many of this rank's rows the dense way has laid out. */
    int64_t laid_out;
} sparse;

static bool copy_indices(batch *self, pass *out, span rows)
{
    const sparse *state = self->state;

    (void)out;
    memcpy((char *)self->loop.context + (size_t)rows.start * sizeof(int64_t),
           state->result.indices + rows.start, (size_t)rows.count * sizeof(int64_t));
    return true;
}

static bool provide_result(batch *self, pass *out, phase *then)
{
    sparse *state = self->state;
    row_list *result = &state->result;
    char *indices;

    if (!batch_result(self, state->owner,
                      (result_form){ROUNDEL_RESULT_INDICES, .rows = result->count}, &indices) ||
        !batch_result(self, state->owner,
                      (result_form){ROUNDEL_RESULT_VALUES, .rows = result->count}, &result->values))
        return false;
    return batch_loop(
        self, out,
        (sliced_loop){copy_indices, result->count, 2 * sizeof(int64_t), then, .context = indices});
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
    int64_t rows = 0;

    for (int i = 0; i < self->team->size; i++)
        rows += state->lists[i].values == NULL ? state->lists[i].count : 0;

    char *next = batch_allocate(self, rows, (size_t)state->row_bytes);
    if (table == NULL || next == NULL)
        return NULL;
    for (int i = 0; i < self->team->size; i++) {
        row_list *list = &state->lists[i];

        if (list->values == NULL) {
            list->values = next;
            next += list->count * state->row_bytes;
        }
        table[i] = values_of(state, *list);
    }
    return table;
}

/* Dense */

static bool lay_out_rows(batch *self, pass *out, span rows)
{
    sparse *state = self->state;
    const row_list *own = &state->own;
    int64_t width = state->row_bytes;

    for (int64_t row = rows.start; row < rows.start + rows.count; row++) {
        bool has_it = state->laid_out < own->count &&
                      own->indices[state->laid_out] == state->result.indices[row];

        if (!view_add(&out->input, row * width,
                      has_it ? own->values + state->laid_out++ * width : NULL, width))
            return false;
    }
    return true;
}

static bool reduce_laid_out(batch *self, pass *out)
{
    const sparse *state = self->state;
    piece all = values_of(state, state->result);

    move_reduce(self, out, batch_params(self), all.bytes, EVERY_RANK);
    return view_add(&out->output, 0, all.data, all.bytes);
}

static bool reduce_densely(batch *self, pass *out)
{
    const sparse *state = self->state;

    return batch_loop(self, out,
                      (sliced_loop){lay_out_rows, state->result.count,
                                    2 * sizeof(int64_t) + sizeof(segment),
                                    .then = reduce_laid_out});
}

static bool list_marked(batch *self, pass *out, span rows)
{
    sparse *state = self->state;
    row_list *result = &state->result;

    (void)out;
    for (int64_t index = rows.start; index < rows.start + rows.count; index++) {
        if (state->marks[index])
            result->indices[result->count++] = index;
    }
    return true;
}

static bool after_listing(batch *self, pass *out)
{
    return provide_result(self, out, reduce_densely);
}

static bool after_marks(batch *self, pass *out)
{
    sparse *state = self->state;
    int64_t table_rows = state->owner->signature.table_rows;

    state->result.indices = batch_allocate(self, MIN(state->total, table_rows), sizeof(int64_t));
    return state->result.indices != NULL &&
           batch_loop(self, out,
                      (sliced_loop){list_marked, table_rows, sizeof(bool) + sizeof(int64_t),
                                    .then = after_listing});
}

static bool mark_own(batch *self, pass *out, span rows)
{
    const sparse *state = self->state;

    (void)out;
    for (int64_t i = rows.start; i < rows.start + rows.count; i++)
        state->marks[state->own.indices[i]] = true;
    return true;
}

static bool combine_marks(batch *self, pass *out)
{
    const sparse *state = self->state;

    self->next = after_marks;
    return move_combine(self, out, state->marks, state->owner->signature.table_rows, ROUNDEL_BOOL,
                        ROUNDEL_MAX);
}

static bool begin_marks(batch *self, pass *out)
{
    sparse *state = self->state;

    state->marks = batch_allocate(self, state->owner->signature.table_rows, sizeof(bool));
    return state->marks != NULL &&
           batch_loop(self, out,
                      (sliced_loop){mark_own, state->own.count, CACHE_LINE, .then = combine_marks});
}

/* Gather */

static bool reduce_gathered(batch *self, pass *out)
{
    sparse *state = self->state;

    return rows_reduce(self, out, state->lists, state->result, NULL);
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
    const sparse *state = self->state;
    piece *table = pieces_new(self, 1);

    if (table == NULL)
        return false;
    for (int i = 0; i < self->team->size; i++)
        table[i] = values_of(state, owned_by(self, i));
    return move_gather(self, out, &table[self->team->index], table, 1);
}

static bool reduce_owned(batch *self, pass *out)
{
    const sparse *state = self->state;

    return rows_reduce(self, out, state->lists, owned_by(self, self->team->index), share_owned);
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
    self->next = reduce_owned;
    return incoming != NULL && move_exchange(self, out, outgoing, incoming, 1);
}

/* Choosing. Costs are in rows that reach a rank or, with several hosts, a host. */

static double cost_by_owner(const batch *self, int64_t touched)
{
    const sparse *state = self->state;
    int receivers = self->team->host_count > 1 ? self->team->host_count : self->team->size;

    return (double)state->total / receivers + (double)touched;
}

static bool choose_way(batch *self, pass *out)
{
    const sparse *state = self->state;
    double by_owner = cost_by_owner(self, state->result.count);
    double densely = 2 * (double)state->result.count;

    if ((double)state->total <= MIN(by_owner, densely))
        return gather_values(self, out);
    return densely <= by_owner ? reduce_densely(self, out) : send_to_owners(self, out);
}

static bool after_uniting(batch *self, pass *out)
{
    return provide_result(self, out, choose_way);
}

static bool after_indices(batch *self, pass *out)
{
    sparse *state = self->state;

    return rows_unite(self, out, state->indices, state->total, &state->result, after_uniting);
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
    return by_marks < by_lists ? begin_marks(self, out) : gather_indices(self, out);
}

static bool trade_counts(batch *self, pass *out)
{
    sparse *state = self->state;

    state->counts = batch_allocate(self, self->team->size, sizeof(int64_t));
    if (state->counts == NULL)
        return false;

    state->counts[self->team->index] = state->own.count;
    self->next = after_counts;
    return move_gather_evenly(self, out, state->counts, sizeof(int64_t));
}

bool begin_sparse(batch *self, pass *out)
{
    sparse *state = self->state = batch_allocate(self, 1, sizeof *state);

    if (state == NULL)
        return false;
    state->owner = self->requests.head;
    state->row_bytes = signature_row_bytes(&state->owner->signature);
    return rows_merge_own(self, out, &state->own, trade_counts);
}
