/* The sums of a trace's slices. Their size depends on the number of ranks alone. All times are in
 * microseconds. */
#ifndef REPORT_TOTALS_H
#define REPORT_TOTALS_H

#include "tensors.h"
#include "trace.h"

enum {
    HISTORY_BUCKETS = 128
};

/* These are summed. Each moment of a rank's time belongs to exactly one of the first five. */
enum {
    INPUT,
    COMPUTE,
    WAITING,
    COMMUNICATION,
    OUTSIDE,
    PART_COUNT,
    /* The part of OUTSIDE in which the rank was blocked, and the part of that with data moving. */
    OUTSIDE_BLOCKED = PART_COUNT,
    OUTSIDE_TRANSFER,
    INPUT_SQUARES,
    COMPUTE_SQUARES,
    STEPS,
    BLOCKING_CALLS,
    BATCHES,
    BATCH_TENSORS,
    BATCH_TIME,
    ORDERED_TIME,
    BATCH_BYTES,
    SENT_BYTES,
    NETWORK_BYTES,
    MEASURE_COUNT
};

typedef struct measures {
    double of[MEASURE_COUNT];
} measures;

void measures_add(measures *self, const measures *more, double factor);

/* The time in steps, and that with the time outside them. */
double step_time(const measures *self);
double wall_time(const measures *self);

typedef struct rank_totals {
    short_name host;
    bool is_present;
    bool has_losses;
    /* All that it has marked, with those of the warm-up. */
    uint64_t steps;
    double last_step_end;
    double last_end;
    /* The steps after the warm-up, each with what lies before it, or else the whole recording. */
    measures counted;
    measures after_steps;
    /* For how many of the counted operations it was the last, and how long all ranks together
     * waited for it in the counted steps. */
    double came_last;
    double awaited;
} rank_totals;

/* The largest of some kind of matrix, and the bytes of all operations on that kind. */
typedef struct embedding_totals {
    short_name name;
    double bytes;
    double rows;
    double zero_rows_percent;
    double all_bytes;
} embedding_totals;

typedef struct totals {
    int rank_count;
    int host_count;
    rank_totals *ranks;
    int present_ranks;
    int ranks_with_steps;
    /* Every rank that is present marks steps. Otherwise all steps are ignored. */
    bool has_steps;
    /* These are the most steps that one rank has marked, and how many of those are left out. */
    uint64_t steps;
    uint64_t warm_up_steps;
    double longest_step;
    double first_start;
    double last_step_end;
    double last_end;
    /* All ranks' steps by their number, `bucket_steps` to a bucket. */
    measures history[HISTORY_BUCKETS];
    uint64_t bucket_steps;
    /* These two are of the operations that recur in steps, or without steps of all. */
    tensors tensors;
    double operation_bytes;
    /* The sparse matrices are mostly zeros. The unseen ones have an embedding's shape, but their
     * zero rows were not counted. */
    embedding_totals sparse;
    embedding_totals unseen;
    /* What all ranks' batches carried that no counted step has. */
    double other_tensors;
    double other_bytes;
    /* The input slices' lengths in counted steps, and the part that was not seen to be a wait. */
    double marked_input;
    double inferred_input;
    double lost_bytes;
    bool has_losses;
    bool is_cut_short;
} totals;

/* `out` is all zeros, and the caller frees it whatever happens. */
roundel_status totals_compute(const trace *trace, totals *out, roundel_fault *fault);
void totals_free(totals *self);

#endif
