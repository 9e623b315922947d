/* Gathers the ranks' measurements. Rank 0 prints them as a table, and writes them as JSON. */
#ifndef CLI_BENCH_REPORT_H
#define CLI_BENCH_REPORT_H

#include <jansson.h>
#include <stdio.h>

#include "gpu.h"
#include "timing.h"

typedef struct report {
    /* The benchmarks may read these three, which never change. */
    roundel_group *group;
    const settings *chosen;
    const gpu *gpu; /* NULL for host memory. */

    /* The rest is private to report.c. */
    bool prints_table;
    FILE *json_file; /* NULL, like the document, on a rank that writes no JSON. */
    json_t *document;
    bool is_incomplete; /* Memory ran out while the document was being built. */
    int64_t wrong;
    double bus_bandwidth_sum;
    int64_t bandwidth_count;
    int64_t row_count;
} report;

/* One timed and checked workload, over all ranks. Bandwidths are in 10^9 bytes a second. */
typedef struct measurement {
    double microseconds;
    double algorithm_bandwidth;
    double bus_bandwidth;
    int64_t sent_bytes;
    int64_t wrong;
} measurement;

/* Prints what is being measured. Close the report whatever the result. */
roundel_status report_open(report *out, roundel_group *group, const settings *chosen,
                           const gpu *device, roundel_fault *fault);

/* Every rank calls it, with its own cost and its own count of wrong elements. */
roundel_status report_gather(report *out, const cost *own, int64_t wrong, measurement *result,
                             roundel_fault *fault);

/* Fills in the bandwidths of a measurement in which the chosen collective moved `bytes`. */
void report_rate(report *out, int64_t bytes, measurement *result);

/* Adds to the table. */
PRINTF_LIKE(2) void report_print(const report *out, const char *format, ...);

/* Each adds one column. */
void report_print_time(const report *out, double microseconds);
void report_print_wrong(const report *out, int64_t wrong);

/* Adds the columns time, algbw, busbw and #wrong. Here and below, a NULL `result` is one that
 * cannot be measured. */
void report_print_measurement(const report *out, const measurement *result);

/* Both return NULL if memory ran out, and json_pack() passes that on. */
json_t *report_encode_measurement(const report *out, const measurement *result);
json_t *report_encode_wrong(const report *out, int64_t wrong);

/* Takes over `row`. NULL makes report_finish() fail. */
void report_add_row(report *out, json_t *row);
bool report_has_rows(const report *out);

/* Prints the totals and writes the JSON. Fails if any element was wrong. */
roundel_status report_finish(report *out, roundel_fault *fault);
void report_close(report *out);

#endif
