/* Each rank's mean step. Where steps are not marked, the whole recording stands for one. */
#ifndef REPORT_PROFILE_H
#define REPORT_PROFILE_H

#include "tally.h"

extern const char *const part_names[PART_COUNT];

typedef struct rank_profile {
    int rank;
    measures step;
    /* How much longer it works between steps than the rank that does least there. */
    double extra;
} rank_profile;

typedef struct profile {
    const tally *tally;
    /* Only those that have left any slices, which may be none. */
    rank_profile *ranks;
    int count;
    int ranks_with_steps;
    bool has_steps;
    /* The most that one rank has marked, and how many of those are left out. */
    double steps;
    int warm_up_steps;
    measures mean;
    /* The one with the most time of its own. */
    const rank_profile *slowest;
    /* For profile_spread(). */
    double *scratch;
} profile;

/* The tally outlives it. False if memory ran out; free it all the same. */
bool profile_init(profile *self, const tally *tally);
void profile_free(profile *self);

typedef double rank_measure(const rank_profile *rank);

/* The time in which a rank is not blocked, and that without its input. */
double own_time(const rank_profile *rank);
double work_time(const rank_profile *rank);

typedef struct spread {
    double least;
    /* The lower one, so that of two ranks one can stand out. */
    double median;
    double mean;
    double most;
    const rank_profile *highest;
} spread;

/* There has to be a rank. */
spread profile_spread(const profile *self, rank_measure *measure);

typedef struct rank_title {
    char string[sizeof(shown_name) + 32];
} rank_title;

/* "rank 3 (node7)", fit to print. */
rank_title profile_title(const profile *self, const rank_profile *rank);

/* What left a host while batches ran, or 0 if that is not known. */
double profile_network_gigabits(const profile *self);

#endif
