/* A radix sort, from the lowest digit up. Each of its loops leads to the next. */
#include "index_sort.h"

#include <string.h>

enum {
    DIGIT_BITS = 11,
    DIGITS = 1 << DIGIT_BITS
};

typedef struct sorter {
    sort_request wanted;
    sorted_indices result;
    lookup *from;
    lookup *to;
    int shift;
    /* Where in `to` the next one with each digit goes. */
    int64_t starts[DIGITS + 1];
} sorter;

static bool loop_over(batch *self, pass *out, sorter *state, slice_body *body, phase *then)
{
    return batch_loop(
        self, out,
        (sliced_loop){body, state->wanted.count, 2 * sizeof(lookup), then, .context = state});
}

static bool list_distinct(batch *self, pass *out, span items)
{
    sorter *state = self->loop.context;
    const lookup *sorted = state->from;
    int64_t count = state->result.distinct_count;

    (void)out;
    for (int64_t i = items.start; i < items.start + items.count; i++) {
        if (i == 0 || sorted[i].index != sorted[i - 1].index)
            state->result.distinct[count++] = sorted[i].index;
    }
    state->result.distinct_count = count;
    return true;
}

static bool hand_over(batch *self, pass *out)
{
    sorter *state = self->loop.context;

    state->result.all = state->from;
    return state->wanted.then(self, out, state->result, state->wanted.user);
}

static bool count_digits(batch *self, pass *out, span items)
{
    sorter *state = self->loop.context;
    const lookup *from = state->from;
    int shift = state->shift;

    (void)out;
    for (int64_t i = items.start; i < items.start + items.count; i++)
        state->starts[(from[i].index >> shift) % DIGITS + 1]++;
    return true;
}

static bool deal_by_digit(batch *self, pass *out, span items)
{
    sorter *state = self->loop.context;
    const lookup *from = state->from;
    lookup *to = state->to;
    int shift = state->shift;

    (void)out;
    for (int64_t i = items.start; i < items.start + items.count; i++)
        to[state->starts[(from[i].index >> shift) % DIGITS]++] = from[i];
    return true;
}

static phase begin_digit;

static bool end_digit(batch *self, pass *out)
{
    sorter *state = self->loop.context;
    lookup *sorted = state->to;

    state->to = state->from;
    state->from = sorted;
    state->shift += DIGIT_BITS;
    return begin_digit(self, out);
}

static bool after_counting(batch *self, pass *out)
{
    sorter *state = self->loop.context;

    for (int digit = 1; digit < DIGITS; digit++)
        state->starts[digit] += state->starts[digit - 1];
    return loop_over(self, out, state, deal_by_digit, end_digit);
}

static int64_t rows_of_table(const signature *given)
{
    return given->params.skips_zero_rows ? given->shape[0] : given->table_rows;
}

static bool begin_digit(batch *self, pass *out)
{
    sorter *state = self->loop.context;
    int64_t highest = rows_of_table(&self->requests.head->signature) - 1;

    if (state->shift >= 63 || highest >> state->shift <= 0)
        return loop_over(self, out, state, list_distinct, hand_over);
    if (state->shift > 0)
        memset(state->starts, 0, sizeof state->starts);
    return loop_over(self, out, state, count_digits, after_counting);
}

static bool note_positions(batch *self, pass *out, span items)
{
    const sorter *state = self->loop.context;

    (void)out;
    for (int64_t i = items.start; i < items.start + items.count; i++)
        state->from[i] = (lookup){state->wanted.indices[i], i};
    return true;
}

bool index_sort(batch *self, pass *out, sort_request wanted)
{
    sorter *state = batch_allocate(self, 1, sizeof *state);
    lookup *room = batch_allocate(self, wanted.count, 2 * sizeof *room);
    int64_t *distinct = batch_allocate(self, wanted.count, sizeof *distinct);

    if (state == NULL || room == NULL || distinct == NULL)
        return false;
    state->wanted = wanted;
    state->result.distinct = distinct;
    state->from = room;
    state->to = room + wanted.count;
    return loop_over(self, out, state, note_positions, begin_digit);
}
