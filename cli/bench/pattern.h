/* The values that a rank hands in, and the results that it must get back.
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

/* Everything that decides an operation's values, on every rank alike. */
typedef struct trial {
    const struct collective *kind;
    const element_type *type;
    const element_reduction *reduction; /* NULL where the collective has none. */
    int root;                           /* -1 where the collective has none. */
    int ranks;
    int seed;
} trial;

typedef struct pattern {
    const element_type *type;
    double absolute_slack;
    double relative_slack;
    double *values; /* One period. */
    char *elements; /* The same, in the element type. */
} pattern;

double trial_input(const trial *test, int rank, int position);

/* False without memory. Free the pattern in either case. */
bool pattern_of_inputs(const trial *test, int rank, pattern *out);
bool pattern_of_results(const trial *test, pattern *out);
void pattern_free(pattern *values);

/* Both take a buffer of `count` elements, of which the first is at `position` in the pattern. */
void pattern_fill(const pattern *values, int64_t position, void *buffer, int64_t count);
int64_t pattern_count_wrong(const pattern *values, int64_t position, const void *buffer,
                            int64_t count);

#endif
