/* Times variants in turns, in the same processes, so that all meet the same noise. */
#ifndef BENCHMARKS_TURNS_H
#define BENCHMARKS_TURNS_H

enum {
    ROUNDS = 21,
    MOST_VARIANTS = 8
};

/* Seconds a call in each round, on the slowest rank. */
typedef struct times {
    double of[MOST_VARIANTS][ROUNDS];
} times;

typedef struct spread {
    double lower_quartile;
    double median;
    double upper_quartile;
} spread;

/* What there is to time. */
typedef struct workload {
    void (*call)(const void *subject, int variant);
    const void *subject;
    int variants;
    /* Returns the greatest of all ranks' times. */
    double (*on_slowest_rank)(double seconds);
} workload;

/* Every rank calls it. */
times take_turns(const workload *work);

double median_microseconds(const times *self, int variant);

/* Of one's time over the other's in the same round. */
spread ratio_of(const times *self, int one, int other);

#endif
