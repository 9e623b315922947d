/* A sparse all-reduce, done by sorting every member's rows together. */
#include <stdlib.h>

#include "outcome.h"

typedef struct lookup {
    int64_t index;
    int member;
    int64_t row;
} lookup;

static int compare_lookups(const void *left, const void *right)
{
    const lookup *a = left;
    const lookup *b = right;

    if (a->index != b->index)
        return a->index < b->index ? -1 : 1;
    if (a->member != b->member)
        return a->member < b->member ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

static lookup *sorted_lookups(const trial *self, int members, int64_t *count)
{
    *count = 0;
    for (int member = 0; member < members; member++)
        *count += trial_input_rows(self, member);

    lookup *all = allocate((size_t)*count * sizeof(lookup));
    lookup *next = all;

    for (int member = 0; member < members; member++) {
        for (int64_t row = 0, rows = trial_input_rows(self, member); row < rows; row++)
            *next++ = (lookup){trial_index(self, member, row), member, row};
    }
    qsort(all, (size_t)*count, sizeof(lookup), compare_lookups);
    return all;
}

/* Adds up the lookups that repeat the first one, and returns the one after them. */
static const lookup *merge_duplicates(const trial *self, const lookup *first, const lookup *end,
                                      char *merged)
{
    int64_t width = trial_width(self);
    int64_t count = 1;

    while (first + count < end && first[count].index == first->index &&
           first[count].member == first->member)
        count++;

    char *rows = allocate((size_t)count * trial_row_bytes(self));
    for (int64_t i = 0; i < count; i++)
        reference_fill(rows + (size_t)i * trial_row_bytes(self), trial_sample(self),
                       trial_rank_of(self, first->member), first[i].row * width, width);
    reference_add_rows(merged, self->op.dtype, rows, count, width);
    free(rows);
    return first + count;
}

/* Reduces the row that `next` names, and returns the first lookup of another. */
static const lookup *reduce_row(const trial *self, const lookup *next, const lookup *end, char *out)
{
    reduction_spec reduction_spec = trial_recipe(self);
    char *merged = allocate((size_t)reduction_spec.count * trial_row_bytes(self));
    const void **values = allocate((size_t)reduction_spec.count * sizeof(void *));

    for (int64_t index = next->index; next < end && next->index == index;) {
        char *row = merged + (size_t)next->member * trial_row_bytes(self);

        values[next->member] = row;
        next = merge_duplicates(self, next, end, row);
    }
    reference_combine(out, self->op.dtype, &reduction_spec, values, trial_width(self));
    free(values);
    free(merged);
    return next;
}

outcome sparse_outcome(const trial *self)
{
    int64_t count;
    lookup *all = sorted_lookups(self, trial_recipe(self).count, &count);
    outcome wanted = {.values = allocate((size_t)count * trial_row_bytes(self)),
                      .indices = allocate((size_t)count * sizeof(int64_t))};

    for (const lookup *next = all; next < all + count; wanted.rows++) {
        wanted.indices[wanted.rows] = next->index;
        next = reduce_row(self, next, all + count,
                          wanted.values + (size_t)wanted.rows * trial_row_bytes(self));
    }
    free(all);
    return wanted;
}
