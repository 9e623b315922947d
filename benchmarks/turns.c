#include "turns.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Long enough to dwarf the clock and the barrier, and short enough for turns to be close. */
static const double turn_seconds = 0.01;

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double time_turn(const workload *work, int variant, int calls)
{
    work->call(work->subject, variant);

    double began = now();
    for (int i = 0; i < calls; i++)
        work->call(work->subject, variant);
    return work->on_slowest_rank((now() - began) / calls);
}

times take_turns(const workload *work)
{
    int calls[MOST_VARIANTS] = {0};
    times all = {0};

    for (int variant = 0; variant < work->variants; variant++)
        calls[variant] = (int)(turn_seconds / time_turn(work, variant, 3)) + 1;
    for (int round = 0; round < ROUNDS; round++) {
        for (int variant = 0; variant < work->variants; variant++)
            all.of[variant][round] = time_turn(work, variant, calls[variant]);
    }
    return all;
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;

    return (a > b) - (a < b);
}

static spread spread_of(const double values[ROUNDS])
{
    double sorted[ROUNDS];

    memcpy(sorted, values, sizeof sorted);
    qsort(sorted, ROUNDS, sizeof *sorted, compare_doubles);
    return (spread){sorted[ROUNDS / 4], sorted[ROUNDS / 2], sorted[ROUNDS - 1 - ROUNDS / 4]};
}

double median_microseconds(const times *self, int variant)
{
    return spread_of(self->of[variant]).median * 1e6;
}

spread ratio_of(const times *self, int one, int other)
{
    double ratios[ROUNDS];

    for (int round = 0; round < ROUNDS; round++)
        ratios[round] = self->of[one][round] / self->of[other][round];
    return spread_of(ratios);
}
