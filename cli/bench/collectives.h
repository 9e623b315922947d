/* What the benchmark knows about each collective that it times over a range of sizes. */
#ifndef CLI_BENCH_COLLECTIVES_H
#define CLI_BENCH_COLLECTIVES_H

#include "pattern.h"

typedef struct collective {
    const char *name;
    /* ROUNDEL_SEND stands for a send to the next rank and a receive from the one before. */
    roundel_collective id;
    bool has_root;
    bool works_in_place;
    /* Whether the input has a part for each rank, and the output a part from each. If not, they
     * are one part long. */
    bool scatters;
    bool gathers;
    /* Returns the bytes that the busiest link must carry for each byte of the larger buffer. */
    double (*bus_factor)(int ranks);
    /* Returns the rank whose input that part of `rank`'s output copies. A reduction has NULL. */
    int (*source)(const trial *test, int rank, int part);
} collective;

/* Returns the entries from index 0 up, and then NULL. The all-reduce is first. */
const collective *collective_at(size_t index);

bool collective_reduces(const collective *kind);

/* Returns how many parts the larger of its buffers has. */
int collective_parts(const collective *kind, int ranks);

#endif
