/* Each rank's mean step. Where steps are not marked, the whole recording stands for one. */
#ifndef REPORT_PROFILE_H
#define REPORT_PROFILE_H

#include "totals.h"

extern const char *const part_names[PART_COUNT];

typedef struct rank_profile {
    int rank;
    measures step;
    /* The mean rank waits this long for it in a step. */
    double awaited;
} rank_profile;

typedef struct profile {
    const totals *totals;
    /* Only ranks with slices in the trace are here, so there may be none. */
    rank_profile *ranks;
    int count;
    /* Without steps, there is no time outside them. */
    int part_count;
    measures mean;
    /* The recording has this much before the steps that count. */
    double start_up;
    /* This rank spends the most time not blocked. */
    const rank_profile *slowest;
    /* The others wait longest for this one. It is NULL if the trace does not say. */
    const rank_profile *most_awaited;
    /* profile_spread() sorts in this, so that it cannot fail. */
    double *scratch;
} profile;

/* The totals must outlive the profile. Returns false if memory ran out; free it either way. */
bool profile_init(profile *self, const totals *totals);
void profile_free(profile *self);

typedef double rank_measure(const rank_profile *rank);

/* Own time is that in which a rank is not blocked. Outside work is the part of it outside steps. */
double own_time(const rank_profile *rank);
double outside_work(const rank_profile *rank);

typedef struct spread {
    double min;
    /* This is the lower median, so that one of two ranks can stand out. */
    double median;
    double mean;
    double max;
    const rank_profile *highest;
} spread;

/* The profile must have a rank. */
spread profile_spread(const profile *self, rank_measure *measure);

typedef struct rank_title {
    char string[sizeof(escaped_name) + 32];
} rank_title;

/* Returns a label such as "rank 3 (node7)" that is safe to print. */
rank_title profile_title(const profile *self, const rank_profile *rank);

/* Returns the rate at which data left a host while batches ran, or 0 if that is not known. */
double profile_network_gigabits(const profile *self);

#endif
