/* Adasum, one whole vector at a time. A gap is a vector of zeros, which changes nothing. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "outcome.h"

static double *input_of(const trial *self, const reduction_spec *reduction_spec, int member,
                        int64_t count)
{
    double *vector = allocate((size_t)count * sizeof(double));

    if (reduction_spec->joined != NULL && reduction_spec->joined[member])
        return vector;

    void *given = allocate((size_t)count * reference_bytes(self->op.dtype));
    reference_fill(given, trial_sample(self), trial_rank_of(self, member), 0, count);
    for (int64_t i = 0; i < count; i++)
        vector[i] = reference_real(self->op.dtype, given, i) *
                    (reduction_spec->prescale != 0 ? reduction_spec->prescale : 1);
    free(given);
    return vector;
}

static double dot(const double *a, const double *b, int64_t count)
{
    double sum = 0;

    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static double weight(const double *own, const double *other, int64_t count)
{
    double square = dot(own, own, count);

    return square > 0 ? 1 - dot(own, other, count) / (2 * square) : 1;
}

/* Returns the first of the vectors, which now holds the result, and frees the rest. */
static double *tree(double **vectors, int leaves, int64_t count)
{
    if (leaves == 1)
        return vectors[0];

    int half = reference_left_leaves(leaves);
    double *a = tree(vectors, half, count);
    double *b = tree(vectors + half, leaves - half, count);
    double of_a = weight(a, b, count);
    double of_b = weight(b, a, count);

    for (int64_t i = 0; i < count; i++)
        a[i] = of_a * a[i] + of_b * b[i];
    free(b);
    return a;
}

static double *combine_members(const trial *self, const reduction_spec *reduction_spec,
                               int64_t count)
{
    double **vectors = allocate(2 * (size_t)reduction_spec->count * sizeof(double *));
    double **of_hosts = vectors + reduction_spec->count;
    int *order = allocate(2 * (size_t)reduction_spec->count * sizeof(int));
    int *sizes = order + reduction_spec->count;
    int hosts = reference_hosts(reduction_spec, order, sizes);

    for (int host = 0, listed = 0; host < hosts; host++) {
        for (int i = 0; i < sizes[host]; i++)
            vectors[i] = input_of(self, reduction_spec, order[listed++], count);
        of_hosts[host] = tree(vectors, sizes[host], count);
    }

    double *result = tree(of_hosts, hosts, count);
    free(order);
    free(vectors);
    return result;
}

void expect_adasum(const trial *self, const void *output)
{
    /* One unit in the last place of each dtype, and what cancellation may add for test data. */
    static const double units[] = {0x1p-10, 0x1p-7, 0x1p-23, 0x1p-52};
    double unit = units[self->op.dtype - ROUNDEL_FLOAT16];
    double slack = self->op.dtype == ROUNDEL_FLOAT64 ? 1e-10 : 1e-4;
    reduction_spec reduction_spec = trial_recipe(self);
    int64_t count = self->rows * trial_width(self);
    double *combined = combine_members(self, &reduction_spec, count);

    for (int64_t i = 0; i < count; i++) {
        double wanted =
            combined[i] * (reduction_spec.postscale != 0 ? reduction_spec.postscale : 1);
        double got = reference_real(self->op.dtype, output, i);

        if (!(fabs(got - wanted) <= unit * fabs(wanted) + slack))
            FAIL("%s: element %" PRId64 " of %" PRId64 " of an Adasum is %.17g, not %.17g",
                 self->name, i, count, got, wanted);
    }
    free(combined);
}
