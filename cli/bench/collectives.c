#include "collectives.h"

#include <math.h>

#include "macros.h"

static double combine(roundel_reduction reduction, double left, double right)
{
    switch (reduction) {
    case ROUNDEL_MIN:
        return fmin(left, right);
    case ROUNDEL_MAX:
        return fmax(left, right);
    case ROUNDEL_PRODUCT:
        return left * right;
    case ROUNDEL_SUM:
    case ROUNDEL_AVERAGE:
        break;
    }
    return left + right;
}

static double expect_allreduce(const trial *test, int position)
{
    roundel_reduction reduction = test->reduction->reduction;
    double result = trial_input(test, 0, position);

    for (int rank = 1; rank < test->ranks; rank++)
        result = combine(reduction, result, trial_input(test, rank, position));
    return reduction == ROUNDEL_AVERAGE ? result / test->ranks : result;
}

static double allreduce_bus_factor(int ranks)
{
    return 2.0 * (ranks - 1) / ranks;
}

static double expect_broadcast(const trial *test, int position)
{
    return trial_input(test, test->root, position);
}

static double broadcast_bus_factor(int ranks)
{
    (void)ranks;
    return 1;
}

static const collective collectives[] = {
    {
        .name = "allreduce",
        .id = ROUNDEL_ALLREDUCE,
        .has_reduction = true,
        .bus_factor = allreduce_bus_factor,
        .expect = expect_allreduce,
    },
    {
        .name = "broadcast",
        .id = ROUNDEL_BROADCAST,
        .has_root = true,
        .bus_factor = broadcast_bus_factor,
        .expect = expect_broadcast,
    },
};

const collective *collective_at(size_t index)
{
    return index < COUNT_OF(collectives) ? &collectives[index] : NULL;
}
