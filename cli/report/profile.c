#include "profile.h"

#include <math.h>
#include <stdlib.h>

#include "text.h"

const char *const part_names[PART_COUNT] = {"input", "compute", "waiting for other ranks",
                                            "exposed communication", "outside steps"};

/* An ending that is no longer than a step may be one that was never finished. It is measured from
 * the last step of any rank, because a killed job's ranks lose different numbers of theirs. */
static measures ending_of(const totals *totals, const rank_totals *rank)
{
    const double *after = rank->after_steps.of;
    measures ending = {0};
    double *of = ending.of;

    if (totals->last_end - totals->last_step_end <= totals->longest_step || totals->has_losses)
        return ending;

    double transfer = after[COMMUNICATION] + after[OUTSIDE_TRANSFER];
    double blocked = after[WAITING] + after[COMMUNICATION] + after[OUTSIDE_BLOCKED];
    of[OUTSIDE] = fmax(rank->last_end - totals->last_step_end, 0);
    of[OUTSIDE_BLOCKED] = fmin(blocked, of[OUTSIDE]);
    of[OUTSIDE_TRANSFER] = fmin(transfer, of[OUTSIDE]);
    return ending;
}

static void add_rank(profile *self, int rank)
{
    const totals *totals = self->totals;
    const rank_totals *sums = &totals->ranks[rank];
    rank_profile *added = &self->ranks[self->count++];

    *added = (rank_profile){.rank = rank};
    if (!totals->has_steps) {
        added->step = sums->counted;
        return;
    }

    measures ending = ending_of(totals, sums);
    measures_add(&added->step, &sums->counted, fraction(1, sums->counted.of[STEPS]));
    measures_add(&added->step, &ending, 1 / (double)(totals->steps - totals->warm_up_steps));
    self->start_up += (sums->last_step_end - totals->first_start - wall_time(&sums->counted)) /
                      totals->present_ranks;
}

static double awaited_time(const rank_profile *rank)
{
    return rank->awaited;
}

static void compare_ranks(profile *self)
{
    const rank_totals *sums = self->totals->ranks;
    double all_waiting = 0;

    for (int i = 0; i < self->count; i++) {
        measures_add(&self->mean, &self->ranks[i].step, 1.0 / self->count);
        all_waiting += sums[self->ranks[i].rank].counted.of[WAITING];
    }
    for (int i = 0; i < self->count; i++)
        self->ranks[i].awaited =
            self->mean.of[WAITING] * fraction(sums[self->ranks[i].rank].awaited, all_waiting);
    self->slowest = profile_spread(self, own_time).highest;

    spread awaited = profile_spread(self, awaited_time);
    self->most_awaited = awaited.max > 0 && self->totals->rank_count > 1 ? awaited.highest : NULL;
}

bool profile_init(profile *self, const totals *totals)
{
    *self = (profile){.totals = totals, .part_count = totals->has_steps ? PART_COUNT : OUTSIDE};
    self->ranks = calloc((size_t)totals->rank_count, sizeof *self->ranks);
    self->scratch = calloc((size_t)totals->rank_count, sizeof *self->scratch);
    if (self->ranks == NULL || self->scratch == NULL)
        return false;

    for (int rank = 0; rank < totals->rank_count; rank++) {
        if (totals->ranks[rank].is_present)
            add_rank(self, rank);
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

double outside_work(const rank_profile *rank)
{
    return rank->step.of[OUTSIDE] - rank->step.of[OUTSIDE_BLOCKED];
}

double own_time(const rank_profile *rank)
{
    return rank->step.of[INPUT] + rank->step.of[COMPUTE] + outside_work(rank);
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
