/* The two kinds of benchmark. Every rank runs the same trials, in the same order. */
#ifndef CLI_BENCH_BENCHMARKS_H
#define CLI_BENCH_BENCHMARKS_H

#include "report.h"

/* One collective over a range of sizes, a row for each. */
void sweep_print_heading(const report *out);
roundel_status sweep_measure(report *out, const trial *test, roundel_fault *fault);

/* One step of a model's gradients, in one row. */
void step_print_heading(const report *out);
roundel_status step_measure(report *out, const trial *test, roundel_fault *fault);

#endif
