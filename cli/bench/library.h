/* The library's calls, failing as the rest of the program does. */
#ifndef CLI_BENCH_LIBRARY_H
#define CLI_BENCH_LIBRARY_H

#include "fault.h"

/* Passes a library call's status through, with its message in `fault`. */
static inline roundel_status from_library(roundel_status status, roundel_fault *fault)
{
    return status == ROUNDEL_OK ? status : fail(fault, status, "%s", roundel_last_error());
}

static inline roundel_status library_counters(const roundel_group *group, roundel_counters *out,
                                              roundel_fault *fault)
{
    *out = (roundel_counters){.struct_size = sizeof *out};
    return from_library(roundel_read_counters(group, out), fault);
}

/* Replaces each value by its reduction over the ranks. */
static inline roundel_status library_reduce(roundel_group *group, double *values, int64_t count,
                                            roundel_reduction reduction, roundel_fault *fault)
{
    return from_library(roundel_allreduce(group, "bench.results", values, values, count,
                                          ROUNDEL_FLOAT64, reduction),
                        fault);
}

#endif
