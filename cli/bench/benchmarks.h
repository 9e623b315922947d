/* The kinds of benchmark. Every rank runs the same trials, in the same order. */
#ifndef CLI_BENCH_BENCHMARKS_H
#define CLI_BENCH_BENCHMARKS_H

#include "report.h"

typedef struct benchmark {
    void (*print_heading)(const report *out);
    roundel_status (*measure)(report *out, const trial *test, roundel_fault *fault);
} benchmark;

/* Times one collective over a range of sizes, a row for each. */
extern const benchmark sweep_benchmark;

/* Times one step of a model's gradients, in one row. */
extern const benchmark step_benchmark;

extern const benchmark barrier_benchmark;

/* Times the gradient of an embedding table. */
extern const benchmark sparse_benchmark;

/* Times a small all-reduce, alone and beside a large one. */
extern const benchmark priority_benchmark;

#endif
