/* What the benchmark knows about each collective. */
#ifndef CLI_BENCH_COLLECTIVES_H
#define CLI_BENCH_COLLECTIVES_H

#include "pattern.h"

typedef struct collective {
    const char *name;
    roundel_collective id;
    bool has_reduction;
    bool has_root;
    /* The bytes that the busiest link must carry for each byte of the tensor. */
    double (*bus_factor)(int ranks);
    /* The right result at one position of the pattern. */
    double (*expect)(const trial *test, int position);
} collective;

/* The entries from index 0 up, and then NULL. The all-reduce is first. */
const collective *collective_at(size_t index);

#endif
