/* The values that a rank submits, and the results that it must get back.
 *
 * A value is a hash of the rank and the position, cut down so that no order of reducing can round
 * or overflow. Each rank works out the results by itself, serially and in doubles. Values repeat
 * with a prime period, which makes checking as fast as memcmp() and still exposes a chunk that
 * landed in the wrong place. */
#ifndef CLI_BENCH_PATTERN_H
#define CLI_BENCH_PATTERN_H

#include "elements.h"

enum {
    PATTERN_PERIOD = 8191
};

/* Everything that decides an operation and its values, on every rank alike. */
typedef struct trial {
    const struct collective *kind; /* NULL for a benchmark that needs no pattern. */
    const element_type *type;
    const element_reduction *reduction; /* NULL where the collective has none. */
    int root;                           /* -1 where the collective has none. */
    const element_type *wire;           /* NULL to travel as `type`. */
    const struct gpu *gpu;              /* This rank's, or NULL for host memory. */
    int ranks;
    int seed;
    int priority;
    bool is_ordered;
    bool is_grouped;
} trial;

typedef struct pattern {
    const element_type *type;
    double absolute_tolerance;
    double relative_tolerance;
    double *values; /* This holds one period. */
    char *elements; /* This holds the same, in the element type. */
} pattern;

bool trial_reduces_by(const trial *test, roundel_reduction reduction);
double trial_input(const trial *test, int rank, int position);

/* Numbers that are close come out unrelated. */
uint64_t pattern_hash(uint64_t bits);

/* Returns false if memory ran out. Free the pattern either way. */
bool pattern_create(pattern *out, const element_type *type);
void pattern_free(pattern *values);

void pattern_set_inputs(pattern *out, const trial *test, int rank);

/* This does not cover Adasum, whose result depends on the whole tensor. */
void pattern_set_reduced(pattern *out, const trial *test);

/* Both take a buffer of `count` elements, of which the first is at `position` in the pattern. */
void pattern_fill(const pattern *values, int64_t position, void *buffer, int64_t count);
int64_t pattern_count_wrong(const pattern *values, int64_t position, const void *buffer,
                            int64_t count);

#endif
