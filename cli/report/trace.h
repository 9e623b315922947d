/* Reads the events that docs/timeline.md describes. */
#ifndef REPORT_TRACE_H
#define REPORT_TRACE_H

#include "fault.h"
#include "totals.h"

/* `out` is all zeros, and the caller frees it whatever happens. A trace may be cut short. */
roundel_status trace_read(const char *path, totals *out, roundel_fault *fault);

#endif
