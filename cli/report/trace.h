/* Reads the events that docs/reference/formats.md describes, in any order. */
#ifndef REPORT_TRACE_H
#define REPORT_TRACE_H

#include "sorter.h"

typedef struct trace {
    int rank_count;
    int host_count;
    bool is_cut_short;
    /* Each has a rank below `rank_count`. */
    sorter *slices;
} trace;

/* `out` is all zeros, and the caller frees it whatever happens. */
roundel_status trace_read(const char *path, trace *out, roundel_fault *fault);
void trace_free(trace *self);

#endif
