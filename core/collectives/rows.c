#include "rows.h"

#include "index_sort.h"

enum {
    /* A row may be as large as a tensor, so the loops take it in blocks of at most this many. */
    BLOCK_COLUMNS = 16 << 10,
    /* Finding a row and calling the reducer take about as long as reading this much. */
    ROW_COST_BYTES = 64
};

/* Goes through rows of one width, a block at a time. */
typedef struct block_cursor {
    size_t width;
    size_t element_bytes;
    int64_t row;
    size_t column;
} block_cursor;

static block_cursor first_block(const batch *self)
{
    size_t element_bytes = dtype_bytes(batch_params(self)->dtype);
    size_t row_bytes = (size_t)signature_row_bytes(&self->requests.head->signature);

    return (block_cursor){row_bytes / element_bytes, .element_bytes = element_bytes};
}

static size_t block_width(const block_cursor *at)
{
    return MIN(at->width - at->column, BLOCK_COLUMNS);
}

static size_t block_offset(const block_cursor *at, int64_t row)
{
    return ((size_t)row * at->width + at->column) * at->element_bytes;
}

/* True if that was the last block of its row. */
static bool next_block(block_cursor *at)
{
    at->column += block_width(at);
    if (at->column < at->width)
        return false;
    at->column = 0;
    at->row++;
    return true;
}

/* Each block of the rows is reduced from `sources` others. */
static sliced_loop loop_over_blocks(const block_cursor *first, int64_t rows, int sources)
{
    size_t bytes = block_width(first) * first->element_bytes + ROW_COST_BYTES;

    return (sliced_loop){.count = rows * (int64_t)DIVIDE_UP(first->width, BLOCK_COLUMNS),
                         .item_bytes = (size_t)(sources + 1) * bytes};
}

static void reduce_into(const reducer *reducer, const operand *operands, int count, form result,
                        char *out, size_t width)
{
    reducer_run(reducer, operands, count, result, &(sinks){.cached = {out}, .count = 1}, width);
}

/* Uniting */

typedef struct destination {
    row_list *result;
    phase *then;
} destination;

static bool keep_distinct(batch *self, pass *out, sorted_indices sorted, void *user)
{
    const destination *to = user;

    *to->result = (row_list){sorted.distinct_count, sorted.distinct, NULL};
    return to->then(self, out);
}

bool rows_unite(batch *self, pass *out, const int64_t *indices, int64_t count, row_list *result,
                phase *then)
{
    destination *to = batch_allocate(self, 1, sizeof *to);

    if (to == NULL)
        return false;
    *to = (destination){result, then};
    return index_sort(self, out, (sort_request){indices, count, keep_distinct, to});
}

/* Merging */

typedef struct merger {
    destination to;
    const lookup *sorted;
    reducer adder;
    block_cursor at;
    /* The copies so far of the row that is next in the result. */
    char *sum;
    int64_t rows_merged;
} merger;

static bool merge_blocks(batch *self, pass *out, span blocks)
{
    merger *state = self->loop.context;
    const request *owner = self->requests.head;
    const lookup *sorted = state->sorted;
    int64_t count = owner->signature.shape[0];
    block_cursor *at = &state->at;

    (void)out;
    for (int64_t done = 0; done < blocks.count; done++) {
        int64_t i = at->row;
        bool opens = i == 0 || sorted[i].index != sorted[i - 1].index;
        bool closes = i == count - 1 || sorted[i].index != sorted[i + 1].index;
        char *sum = state->sum + at->column * state->adder.forms[FORM_PARTIAL].bytes;
        char *merged = state->to.result->values + block_offset(at, state->rows_merged);
        operand operands[] = {
            {sum, FORM_PARTIAL},
            {(const char *)owner->input + block_offset(at, sorted[i].position), FORM_RAW}};

        reduce_into(&state->adder, operands + opens, 2 - opens, closes ? FORM_FINAL : FORM_PARTIAL,
                    closes ? merged : sum, block_width(at));
        if (next_block(at) && closes)
            state->rows_merged++;
    }
    return true;
}

static bool merge_sorted(batch *self, pass *out, sorted_indices sorted, void *user)
{
    merger *state = user;
    const block_cursor *at = &state->at;
    char *values = batch_allocate(self, sorted.distinct_count, at->width * at->element_bytes);
    sliced_loop loop = loop_over_blocks(at, self->requests.head->signature.shape[0], 1);

    *state->to.result = (row_list){sorted.distinct_count, sorted.distinct, values};
    state->sorted = sorted.all;
    state->sum = batch_allocate(self, (int64_t)at->width, state->adder.forms[FORM_PARTIAL].bytes);
    loop.body = merge_blocks;
    loop.then = state->to.then;
    loop.context = state;
    return values != NULL && state->sum != NULL && batch_loop(self, out, loop);
}

bool rows_merge_own(batch *self, pass *out, row_list *result, phase *then)
{
    const request *owner = self->requests.head;
    op_params plain = {.dtype = owner->signature.params.dtype, .prescale = 1, .postscale = 1};
    merger *state = batch_allocate(self, 1, sizeof *state);

    if (state == NULL)
        return false;
    state->to = (destination){result, then};
    state->at = first_block(self);
    reducer_init(&state->adder, self->kernels, &plain, self->team);
    return index_sort(
        self, out, (sort_request){owner->indices, owner->signature.shape[0], merge_sorted, state});
}

/* Reducing */

int64_t rows_before(const row_list *list, int64_t index)
{
    int64_t low = 0;

    for (int64_t high = list->count; low < high;) {
        int64_t middle = low + (high - low) / 2;

        if (list->indices[middle] < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

typedef struct row_reducer {
    const row_list *lists;
    row_list result;
    reducer reducer;
    block_cursor at;
    /* The rows of each list that are done, in the order of `by_host`. */
    int64_t *taken;
    /* One for each rank in that order, and then one for each host. */
    operand *operands;
    char *host_sums;
} row_reducer;

static void reduce_block(const row_reducer *self, const team *team)
{
    operand *of_hosts = self->operands + team->size;
    size_t width = block_width(&self->at);
    size_t sum_bytes = width * self->reducer.forms[FORM_PARTIAL].bytes;
    char *out = self->result.values + block_offset(&self->at, self->at.row);

    if (!team_has_two_tiers(team)) {
        reduce_into(&self->reducer, self->operands, team->size, FORM_FINAL, out, width);
        return;
    }
    for (int host = 0; host < team->host_count; host++) {
        char *sum = self->host_sums + (size_t)host * sum_bytes;

        reduce_into(&self->reducer, self->operands + team->host_starts[host],
                    team_host_size(team, host), FORM_PARTIAL, sum, width);
        of_hosts[host] = (operand){sum, FORM_PARTIAL};
    }
    reduce_into(&self->reducer, of_hosts, team->host_count, FORM_FINAL, out, width);
}

static bool reduce_blocks(batch *self, pass *out, span blocks)
{
    row_reducer *state = self->loop.context;
    const team *team = self->team;
    block_cursor *at = &state->at;

    (void)out;
    for (int64_t done = 0; done < blocks.count; done++) {
        bool ends_row = at->column + block_width(at) == at->width;

        for (int place = 0; place < team->size; place++) {
            const row_list *list = &state->lists[team->by_host[place]];
            int64_t own = state->taken[place];
            bool has_it = own < list->count && list->indices[own] == state->result.indices[at->row];

            state->operands[place].data = has_it ? list->values + block_offset(at, own) : NULL;
            state->taken[place] += has_it && ends_row;
        }
        reduce_block(state, team);
        (void)next_block(at);
    }
    return true;
}

bool rows_reduce(batch *self, pass *out, const row_list *lists, row_list result, phase *then)
{
    const team *team = self->team;
    row_reducer *state = batch_allocate(self, 1, sizeof *state);

    if (state == NULL)
        return false;
    state->lists = lists;
    state->result = result;
    state->at = first_block(self);
    reducer_init(&state->reducer, self->kernels, batch_params(self), team);
    state->taken = batch_allocate(self, team->size, sizeof *state->taken);
    state->operands = batch_allocate(self, team->size + team->host_count, sizeof(operand));
    state->host_sums = batch_allocate(
        self, team->host_count, block_width(&state->at) * state->reducer.forms[FORM_PARTIAL].bytes);
    if (state->taken == NULL || state->operands == NULL || state->host_sums == NULL)
        return false;

    sliced_loop loop = loop_over_blocks(&state->at, result.count, team->size);
    loop.body = reduce_blocks;
    loop.then = then;
    loop.context = state;
    return batch_loop(self, out, loop);
}
