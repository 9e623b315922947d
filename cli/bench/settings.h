/* What the user has asked `roundel bench` for. */
#ifndef CLI_BENCH_SETTINGS_H
#define CLI_BENCH_SETTINGS_H

#include "collectives.h"
#include "fault.h"
#include "lookups.h"

enum {
    EVERY_ROOT = -1
};

typedef enum benchmark_mode {
    MODE_SWEEP,
    MODE_STEP,
    MODE_BARRIER,
    MODE_SPARSE,
    MODE_PRIORITY
} benchmark_mode;

typedef struct settings {
    int ranks_to_start; /* 0 when this process is itself a rank. */
    benchmark_mode mode;
    const char *subject;                /* The name of the collective or the benchmark. */
    const collective *kind;             /* NULL for a barrier or a sparse all-reduce. */
    const char *model;                  /* NULL except for a step. */
    const element_type *type;           /* NULL for all. */
    const element_reduction *reduction; /* NULL for all. */
    const element_type *wire;           /* NULL for none. */
    bool uses_cuda;
    bool is_ordered;
    bool is_grouped;
    int root;
    int64_t min_bytes;
    int64_t max_bytes;
    int64_t step_bytes;
    int step_factor; /* 1 to step by `step_bytes`. */
    embedding table;
    int64_t small_bytes;
    int64_t large_bytes;
    int iterations;
    int warmups;
    int checks;
    int aggregated;
    int seed;
    const char *json_path; /* NULL for none, and "-" for standard output. */
    /* The last flag, as it was spelt, of each group that goes with only some benchmarks. */
    struct {
        const char *for_sweep;
        const char *for_tensors;
        const char *for_sparse;
        const char *for_priority;
    } given;
} settings;

settings settings_by_default(void);

/* Fills in what was left out and checks the whole, once the command line has been read. */
roundel_status settings_complete(settings *out, roundel_fault *fault);

/* Makes the checks that need the size of the job. */
roundel_status settings_check_ranks(const settings *chosen, int ranks, roundel_fault *fault);

#endif
