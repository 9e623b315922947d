/* Each rank's mean step. Where steps are not marked, the whole recording stands for one. */
#ifndef REPORT_PROFILE_H
#define REPORT_PROFILE_H

#include "totals.h"

extern const char *const part_names[PART_COUNT];

typedef struct rank_profile {
    int rank;
    measures step;
    /* The rank works this much longer between steps than the one that works least. */
    double extra;
} rank_profile;

typedef struct profile {
    const totals *totals;
    /* Only ranks with slices in the trace are here, so there may be none. */
    rank_profile *ranks;
    int count;
    int ranks_with_steps;
    bool has_steps;
    /* These are the most steps that one rank has marked, and how many of those are left out. */
    double steps;
    int warm_up_steps;
    measures mean;
    /* This rank spends the most time not blocked. */
    const rank_profile *slowest;
    /* profile_spread() sorts in this, so that it cannot fail. */
    double *scratch;
} profile;

/* The totals must outlive the profile. Returns false if memory ran out; free it either way. */
bool profile_init(profile *self, const totals *totals);
void profile_free(profile *self);

typedef double rank_measure(const rank_profile *rank);

/* Own time is that in which a rank is not blocked. Work time also leaves out its input. */
double own_time(const rank_profile *rank);
double work_time(const rank_profile *rank);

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
