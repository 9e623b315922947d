#include "rows.h"

typedef struct lookup {
    int64_t index;
    int64_t position;
} lookup;

enum {
    DIGIT_BITS = 11,
    DIGITS = 1 << DIGIT_BITS
};

/* A radix sort, which keeps equal indices in their order. NULL if memory ran out. */
static lookup *sort_lookups(batch *self, const int64_t *indices, int64_t count)
{
    int64_t highest = self->requests.head->signature.table_rows - 1;
    lookup *from = batch_allocate(self, count, 2 * sizeof *from);

    if (from == NULL)
        return NULL;
    for (int64_t i = 0; i < count; i++)
        from[i] = (lookup){indices[i], i};

    lookup *to = from + count;
    for (int shift = 0; shift < 63 && highest >> shift > 0; shift += DIGIT_BITS) {
        int64_t starts[DIGITS + 1] = {0};
        lookup *sorted = to;

        for (int64_t i = 0; i < count; i++)
            starts[(from[i].index >> shift) % DIGITS + 1]++;
        for (int digit = 1; digit < DIGITS; digit++)
            starts[digit] += starts[digit - 1];
        for (int64_t i = 0; i < count; i++)
            to[starts[(from[i].index >> shift) % DIGITS]++] = from[i];
        to = from;
        from = sorted;
    }
    return from;
}

static bool list_distinct(batch *self, const lookup *sorted, int64_t count, row_list *out)
{
    if (sorted == NULL)
        return false;
    *out = (row_list){.indices = batch_allocate(self, count, sizeof(int64_t))};
    for (int64_t i = 0; out->indices != NULL && i < count; i++) {
        if (i == 0 || sorted[i].index != sorted[i - 1].index)
            out->indices[out->count++] = sorted[i].index;
    }
    return out->indices != NULL;
}

bool rows_unite(batch *self, const int64_t *indices, int64_t count, row_list *out)
{
    return list_distinct(self, sort_lookups(self, indices, count), count, out);
}

static void reduce_into(const reducer *reducer, const operand *operands, int count, form result,
                        char *out, size_t width)
{
    reducer_run(reducer, operands, count, result, &(sinks){.cached = {out}, .count = 1}, width);
}

bool rows_merge_own(batch *self, row_list *out)
{
    const request *owner = self->requests.head;
    int64_t count = owner->signature.shape[0];
    size_t row_bytes = (size_t)signature_row_bytes(&owner->signature);
    op_params plain = {.dtype = owner->signature.params.dtype, .prescale = 1, .postscale = 1};
    size_t width = row_bytes / dtype_bytes(plain.dtype);
    const lookup *sorted = sort_lookups(self, owner->indices, count);
    reducer adder;

    reducer_init(&adder, self->kernels, &plain, self->team);
    char *sum = batch_allocate(self, (int64_t)width, adder.forms[FORM_PARTIAL].bytes);
    if (sum == NULL || !list_distinct(self, sorted, count, out))
        return false;
    out->values = batch_allocate(self, out->count, row_bytes);

    char *next = out->values;
    for (int64_t i = 0; next != NULL && width > 0 && i < count; i++) {
        bool opens = i == 0 || sorted[i].index != sorted[i - 1].index;
        bool closes = i == count - 1 || sorted[i].index != sorted[i + 1].index;
        operand operands[] = {
            {sum, FORM_PARTIAL},
            {(const char *)owner->input + (size_t)sorted[i].position * row_bytes, FORM_RAW}};

        reduce_into(&adder, operands + opens, 2 - opens, closes ? FORM_FINAL : FORM_PARTIAL,
                    closes ? next : sum, width);
        next += closes ? row_bytes : 0;
    }
    return out->values != NULL;
}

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
    const team *team;
    reducer reducer;
    size_t width;
    /* One for each rank in the order of `by_host`, and then one for each host. */
    operand *operands;
    char *host_sums;
} row_reducer;

static void reduce_row(const row_reducer *self, char *out)
{
    const team *team = self->team;
    operand *of_hosts = self->operands + team->size;
    size_t sum_bytes = self->width * self->reducer.forms[FORM_PARTIAL].bytes;

    if (!team_has_two_tiers(team)) {
        reduce_into(&self->reducer, self->operands, team->size, FORM_FINAL, out, self->width);
        return;
    }
    for (int host = 0; host < team->host_count; host++) {
        char *sum = self->host_sums + (size_t)host * sum_bytes;

        reduce_into(&self->reducer, self->operands + team->host_starts[host],
                    team_host_size(team, host), FORM_PARTIAL, sum, self->width);
        of_hosts[host] = (operand){sum, FORM_PARTIAL};
    }
    reduce_into(&self->reducer, of_hosts, team->host_count, FORM_FINAL, out, self->width);
}

bool rows_reduce(batch *self, const row_list *lists, const row_list *out)
{
    const team *team = self->team;
    size_t row_bytes = (size_t)signature_row_bytes(&self->requests.head->signature);
    row_reducer each = {.team = team, .width = row_bytes / dtype_bytes(batch_params(self)->dtype)};
    int64_t *taken = batch_allocate(self, team->size, sizeof *taken);

    reducer_init(&each.reducer, self->kernels, batch_params(self), team);
    each.operands = batch_allocate(self, team->size + team->host_count, sizeof(operand));
    each.host_sums =
        batch_allocate(self, team->host_count, each.width * each.reducer.forms[FORM_PARTIAL].bytes);
    if (taken == NULL || each.operands == NULL || each.host_sums == NULL)
        return false;

    for (int64_t row = 0; row < out->count && row_bytes > 0; row++) {
        for (int place = 0; place < team->size; place++) {
            const row_list *list = &lists[team->by_host[place]];
            bool has_it =
                taken[place] < list->count && list->indices[taken[place]] == out->indices[row];

            each.operands[place].data =
                has_it ? list->values + (size_t)taken[place]++ * row_bytes : NULL;
        }
        reduce_row(&each, out->values + (size_t)row * row_bytes);
    }
    return true;
}
