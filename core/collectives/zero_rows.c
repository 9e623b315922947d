/* An all-reduce that skips the rows which are zero on every rank. Each rank lists its other rows,
 * and the ranks trade how many they have, and then which. The views of the one pass that follows
 * have just those rows, where they lie in the caller's memory. At either point all ranks may find
 * that the ordinary pass costs no more, and take that.
 *
 * A row is zero if all its bytes are. Zeros need not reduce to such a row, since a negative scale
 * gives -0.0. So one zero element goes through the pass too, and the skipped rows get its result.
 */
#include <string.h>

#include "collectives.h"
#include "moves.h"
#include "rows.h"

/* A listed row takes about 300 ns beside its own bytes. These are the bytes of an ordinary
 * all-reduce that take as long, in shared memory and at about 10 Gbit/s. */
enum {
    ROW_COST_ON_ONE_HOST = 1536,
    ROW_COST_BETWEEN_HOSTS = 256,
    /* Gathering and sorting one member's index. */
    INDEX_COST = 64
};

typedef struct table {
    const request *owner;
    int64_t row_bytes;
    /* With more rows than this, skipping the rest does not pay. */
    int64_t most_rows;
    /* The list ends at one more than that. */
    row_list own;
    int64_t *counts;
    int64_t total;
    int64_t *all_indices;
    row_list united;
    /* An element of any dtype, which is reduced in place. */
    uint64_t zero;
    /* The bytes of the tensor that the scan or the fill is done with. */
    int64_t position;
    /* How many of the united rows the fill has passed. */
    int64_t rows_passed;
} table;

static int64_t element_bytes(const batch *self)
{
    return (int64_t)dtype_bytes(batch_params(self)->dtype);
}

/* Filling */

static void fill(char *out, int64_t bytes, uint64_t element, int64_t width)
{
    if (element == 0) {
        memset(out, 0, (size_t)bytes);
        return;
    }
    memcpy(out, &element, (size_t)width);
    for (int64_t done = width; done < bytes; done *= 2)
        memcpy(out + done, out, (size_t)MIN(done, bytes - done));
}

static bool fill_skipped(batch *self, pass *out, span elements)
{
    table *state = self->state;
    int64_t end = (elements.start + elements.count) * element_bytes(self);

    (void)out;
    while (state->position < end) {
        int64_t next_row = state->rows_passed < state->united.count
                               ? state->united.indices[state->rows_passed] * state->row_bytes
                               : end;

        if (state->position == next_row) {
            state->position += state->row_bytes;
            state->rows_passed++;
            continue;
        }
        int64_t bytes = MIN(next_row, end) - state->position;
        fill((char *)state->owner->output + state->position, bytes, state->zero,
             element_bytes(self));
        state->position += bytes;
    }
    return true;
}

static bool after_reducing(batch *self, pass *out)
{
    table *state = self->state;
    const request *owner = state->owner;

    if (owner->is_placeholder || (owner->output == owner->input && state->zero == 0))
        return true;
    state->position = 0;
    return batch_loop(
        self, out,
        (sliced_loop){fill_skipped, owner->count, .item_bytes = (size_t)element_bytes(self)});
}

/* Reducing */

static bool lay_out_rows(batch *self, pass *out, span rows)
{
    const table *state = self->state;
    int64_t width = state->row_bytes;

    for (int64_t i = rows.start; i < rows.start + rows.count; i++) {
        int64_t offset = state->united.indices[i] * width;

        if (!view_add(&out->input, i * width, offset_by(state->owner->input, offset), width) ||
            !view_add(&out->output, i * width, offset_by(state->owner->output, offset), width))
            return false;
    }
    return true;
}

static bool reduce_laid_out(batch *self, pass *out)
{
    table *state = self->state;
    int64_t bytes = state->united.count * state->row_bytes;
    void *zero = state->owner->is_placeholder ? NULL : &state->zero;
    op_params *params = &self->requests.head->signature.params;

    self->next = after_reducing;
    /* The rows are not the tensor's blocks, and are few, so they travel as they are. */
    if (params->wire_dtype == ROUNDEL_INT8)
        params->wire_dtype = 0;
    return view_add(&out->input, bytes, zero, element_bytes(self)) &&
           view_add(&out->output, bytes, zero, element_bytes(self)) &&
           schedule_dense(self, out, bytes + element_bytes(self));
}

static bool after_uniting(batch *self, pass *out)
{
    const table *state = self->state;

    if (state->united.count > state->most_rows)
        return begin_reduce(self, out);
    return batch_loop(self, out,
                      (sliced_loop){lay_out_rows, state->united.count,
                                    sizeof(int64_t) + 2 * sizeof(segment),
                                    .then = reduce_laid_out});
}

/* Agreeing on the rows */

static bool after_indices(batch *self, pass *out)
{
    table *state = self->state;

    return rows_unite(self, out, state->all_indices, state->total, &state->united, after_uniting);
}

static bool gather_indices(batch *self, pass *out)
{
    table *state = self->state;
    piece own = {state->own.indices, state->own.count * (int64_t)sizeof(int64_t)};
    piece *lists = pieces_new(self, 1);
    int64_t *next = state->all_indices = batch_allocate(self, state->total, sizeof(int64_t));

    if (lists == NULL || next == NULL)
        return false;
    for (int i = 0; i < self->team->size; next += state->counts[i++])
        lists[i] = (piece){next, state->counts[i] * (int64_t)sizeof(int64_t)};
    self->next = after_indices;
    return move_gather(self, out, &own, lists, 1);
}

/* Ranks often touch the same rows, so the longest list is all that is known of the union. The
 * lists may be gathered in vain, and so may cost only a part of the ordinary pass. */
static bool after_counts(batch *self, pass *out)
{
    table *state = self->state;
    int64_t longest = 0;

    for (int i = 0; i < self->team->size; i++) {
        state->total += state->counts[i];
        longest = MAX(longest, state->counts[i]);
    }
    if (longest > state->most_rows || state->total > request_bytes(state->owner) / 2 / INDEX_COST)
        return begin_reduce(self, out);
    return gather_indices(self, out);
}

static bool trade_counts(batch *self, pass *out)
{
    table *state = self->state;

    state->counts = batch_allocate(self, self->team->size, sizeof(int64_t));
    if (state->counts == NULL)
        return false;
    state->counts[self->team->index] = state->own.count;
    self->next = after_counts;
    return move_gather_evenly(self, out, state->counts, sizeof(int64_t));
}

/* Scanning */

static bool line_is_zero(const char *data)
{
    uint64_t any = 0;

    for (size_t at = 0; at < CACHE_LINE; at += sizeof any) {
        uint64_t word;

        memcpy(&word, data + at, sizeof word);
        any |= word;
    }
    return any == 0;
}

/* The first byte from `position` on that is not zero, or `end`. */
static int64_t skip_zeros(const char *data, int64_t position, int64_t end)
{
    while (end - position >= CACHE_LINE && line_is_zero(data + position))
        position += CACHE_LINE;
    while (position < end && data[position] == 0)
        position++;
    return position;
}

/* It goes by bytes, since one row may be as large as a tensor. */
static bool list_own_rows(batch *self, pass *out, span bytes)
{
    table *state = self->state;
    row_list *own = &state->own;
    int64_t end = bytes.start + bytes.count;

    (void)out;
    while ((state->position = skip_zeros(state->owner->input, state->position, end)) < end) {
        int64_t row = state->position / state->row_bytes;

        own->indices[own->count++] = row;
        state->position = (row + 1) * state->row_bytes;
        if (own->count > state->most_rows) {
            batch_break_loop(self);
            break;
        }
    }
    return true;
}

bool begin_skipping_zero_rows(batch *self, pass *out)
{
    const request *owner = self->requests.head;
    int64_t row_bytes = signature_row_bytes(&owner->signature);
    int64_t row_cost = self->team->host_count > 1 ? ROW_COST_BETWEEN_HOSTS : ROW_COST_ON_ONE_HOST;
    int64_t most_rows = request_bytes(owner) / (row_bytes + row_cost);

    if (most_rows == 0 || self->team->size == 1)
        return begin_reduce(self, out);

    table *state = self->state = batch_allocate(self, 1, sizeof *state);
    int64_t *indices = batch_allocate(self, most_rows + 1, sizeof *indices);
    if (state == NULL || indices == NULL)
        return false;
    *state = (table){owner, row_bytes, most_rows, .own.indices = indices};
    return batch_loop(self, out,
                      (sliced_loop){list_own_rows, owner->is_placeholder ? 0 : request_bytes(owner),
                                    1, .then = trade_counts});
}
