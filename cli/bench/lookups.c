#include "lookups.h"

#include <math.h>
#include <stdlib.h>

#include "macros.h"
#include "pattern.h"

enum {
    LARGEST_GRADIENT = 7
};

static uint64_t next_random(uint64_t *state)
{
    return pattern_hash(++*state);
}

static double next_fraction(uint64_t *state)
{
    return (double)(next_random(state) >> 11) * 0x1p-53;
}

/* These give the integral of x^-exponent from 1 to `end`, and its inverse. */
static double area_up_to(double end, double exponent)
{
    return exponent == 1 ? log(end) : expm1((1 - exponent) * log(end)) / (1 - exponent);
}

static double end_of_area(double area, double exponent)
{
    return exp(exponent == 1 ? area : log1p((1 - exponent) * area) / (1 - exponent));
}

/* Rejection sampling needs no table of the rows' odds. Row k owns the stretch from k - 1 to
 * k, where the curve min(1, x^-exponent) is never below its weight. */
static int64_t draw_row(const embedding *table, uint64_t *state)
{
    double whole_area = 1 + area_up_to((double)table->rows, table->exponent);

    for (;;) {
        double area = next_fraction(state) * whole_area;

        if (area < 1)
            return 0;

        double point = end_of_area(area - 1, table->exponent);
        if (point < (double)table->rows &&
            next_fraction(state) < pow(point / (floor(point) + 1), table->exponent))
            return (int64_t)point;
    }
}

void lookups_draw(const embedding *table, int seed, int rank, lookup *out)
{
    uint64_t state = pattern_hash((uint64_t)seed << 32 | ((uint64_t)rank + 1));

    for (int i = 0; i < table->lookups; i++) {
        out[i].row = draw_row(table, &state);
        out[i].key = next_random(&state);
    }
}

float lookup_gradient(const lookup *one, int column)
{
    uint64_t random = pattern_hash(one->key + (uint64_t)column);

    return (float)((int)(random % (2 * LARGEST_GRADIENT + 1)) - LARGEST_GRADIENT);
}

static int compare_rows(const void *left, const void *right)
{
    int64_t difference = ((const lookup *)left)->row - ((const lookup *)right)->row;

    return (difference > 0) - (difference < 0);
}

void lookups_sort(lookup *all, int64_t count)
{
    qsort(all, (size_t)count, sizeof *all, compare_rows);
}

static int count_wrong_in_row(int width, const lookup *first, const lookup *end, const float *got)
{
    int wrong = 0;

    for (int column = 0; column < width; column++) {
        double sum = 0;

        for (const lookup *each = first; each < end; each++)
            sum += lookup_gradient(each, column);
        if (got[column] != sum)
            wrong++;
    }
    return wrong;
}

int64_t lookups_count_wrong(const embedding *table, const lookup *all, int64_t count,
                            const sparse_tensor *got)
{
    int64_t wrong = 0;
    int64_t row = 0;

    for (const lookup *first = all, *end = all; first < all + count; first = end, row++) {
        while (end < all + count && end->row == first->row)
            end++;
        if (row < got->rows && got->indices[row] == first->row)
            wrong += count_wrong_in_row(table->width, first, end, got->values + row * table->width);
        else
            wrong += table->width;
    }
    return wrong + MAX(got->rows - row, 0) * table->width;
}
