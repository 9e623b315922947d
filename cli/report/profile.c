#include "profile.h"

#include <math.h>
#include <stdlib.h>

#include "text.h"

enum {
    /* With fewer steps, too little would be left without the warm-up. */
    MIN_STEPS_TO_SKIP_WARM_UP = 10
};

const char *const part_names[PART_COUNT] = {"input", "compute", "waiting for other ranks",
                                            "exposed communication"};

static double steps_of(const rank_totals *rank)
{
    return rank->warm_up.of[STEPS] + rank->steady.of[STEPS];
}

static measures mean_step(const rank_totals *rank)
{
    measures sum = rank->steady;
    measures mean = {0};

    if (steps_of(rank) < MIN_STEPS_TO_SKIP_WARM_UP)
        measures_add(&sum, &rank->warm_up, 1);
    measures_add(&mean, &sum, 1 / sum.of[STEPS]);
    return mean;
}

/* A killed job's ranks end at different times, and one whose end is missing must not look fast or
 * slow for that. So each is stretched to the longest. */
static measures whole_recording(const rank_totals *rank, double longest)
{
    double length = rank->last_end - rank->first_start;
    measures sum = rank->open;
    measures stretched = {0};
    double *of = sum.of;

    measures_add(&sum, &rank->warm_up, 1);
    measures_add(&sum, &rank->steady, 1);
    of[COMMUNICATION] = fmin(of[COMMUNICATION], length);
    of[WAITING] = fmin(of[WAITING] + of[BETWEEN_BLOCKED], length - of[COMMUNICATION]);

    double own = length - of[COMMUNICATION] - of[WAITING];
    of[INPUT] = fmin(of[INPUT], own);
    of[COMPUTE] = own - of[INPUT];
    of[BETWEEN_BLOCKED] = 0;
    of[BETWEEN_WORKING] = 0;
    of[INPUT_SQUARES] = 0;
    of[COMPUTE_SQUARES] = 0;
    measures_add(&stretched, &sum, fraction(longest, length));
    return stretched;
}

static double between_time(const rank_profile *rank)
{
    return rank->step.of[BETWEEN_WORKING];
}

static void compare_ranks(profile *self)
{
    double min = profile_spread(self, between_time).min;

    for (int i = 0; i < self->count; i++) {
        rank_profile *rank = &self->ranks[i];

        /* Steps that were dropped look like time between steps. */
        rank->extra = self->totals->has_losses ? 0 : between_time(rank) - min;
        measures_add(&self->mean, &rank->step, 1.0 / self->count);
    }
    self->slowest = profile_spread(self, own_time).highest;
}

bool profile_init(profile *self, const totals *totals)
{
    double longest = 0;

    *self = (profile){.totals = totals};
    self->ranks = calloc((size_t)totals->rank_count, sizeof *self->ranks);
    self->scratch = calloc((size_t)totals->rank_count, sizeof *self->scratch);
    if (self->ranks == NULL || self->scratch == NULL)
        return false;

    for (int rank = 0; rank < totals->rank_count; rank++) {
        const rank_totals *sums = &totals->ranks[rank];

        if (sums->last_end <= sums->first_start)
            continue;
        self->ranks[self->count++].rank = rank;
        if (steps_of(sums) > 0)
            self->ranks_with_steps++;
        self->steps = fmax(self->steps, steps_of(sums));
        longest = fmax(longest, sums->last_end - sums->first_start);
    }
    /* The rank that marks none may be the slow one. */
    self->has_steps = self->count > 0 && self->ranks_with_steps == self->count;
    self->warm_up_steps = self->steps >= MIN_STEPS_TO_SKIP_WARM_UP ? WARM_UP_STEPS : 0;
    for (int i = 0; i < self->count; i++) {
        const rank_totals *sums = &totals->ranks[self->ranks[i].rank];

        self->ranks[i].step = self->has_steps ? mean_step(sums) : whole_recording(sums, longest);
    }
    if (self->count > 0)
        compare_ranks(self);
    return true;
}

void profile_free(profile *self)
{
    free(self->ranks);
    free(self->scratch);
}

double work_time(const rank_profile *rank)
{
    return rank->step.of[COMPUTE] + rank->extra;
}

double own_time(const rank_profile *rank)
{
    return work_time(rank) + rank->step.of[INPUT];
}

static int ascending(const void *first, const void *second)
{
    double a = *(const double *)first;
    double b = *(const double *)second;

    return (a > b) - (a < b);
}

spread profile_spread(const profile *self, rank_measure *measure)
{
    spread result = {.highest = &self->ranks[0]};
    double *values = self->scratch;

    for (int i = 0; i < self->count; i++) {
        values[i] = measure(&self->ranks[i]);
        result.mean += values[i] / self->count;
        if (values[i] > measure(result.highest))
            result.highest = &self->ranks[i];
    }
    qsort(values, (size_t)self->count, sizeof *values, ascending);
    result.min = values[0];
    result.median = values[(self->count - 1) / 2];
    result.max = values[self->count - 1];
    return result;
}

rank_title profile_title(const profile *self, const rank_profile *rank)
{
    const short_name *host = &self->totals->ranks[rank->rank].host;
    rank_title title;
    text out = TEXT_IN(title.string);

    text_add(&out, "rank %d", rank->rank);
    if (host->string[0] != '\0')
        text_add(&out, " (%s)", escape_name(host).string);
    return title;
}

/* The slowest rank's batches include the least waiting. */
double profile_network_gigabits(const profile *self)
{
    double bytes =
        self->mean.of[NETWORK_BYTES] * self->totals->rank_count / self->totals->host_count;

    return fraction(bytes * 8e-3, self->slowest->step.of[BATCH_TIME]);
}
