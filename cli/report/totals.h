/* The sums of a trace's slices. Their size depends on the number of ranks alone. All times are in
 * microseconds. */
#ifndef REPORT_TOTALS_H
#define REPORT_TOTALS_H

#include "tensors.h"

enum {
    WARM_UP_STEPS = 2,
    HISTORY_BUCKETS = 128
};

/* These are summed. The first four are the parts of a step. */
enum {
    INPUT,
    COMPUTE,
    WAITING,
    COMMUNICATION,
    PART_COUNT,
    /* These two are time between steps, which no step's period includes. */
    BETWEEN_WORKING = PART_COUNT,
    BETWEEN_BLOCKED,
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
double period_of(const measures *self);

typedef struct rank_totals {
    short_name host;
    measures warm_up;
    measures steady;
    /* This sums the slices since its last step, and so all of them if it marks no steps. */
    measures open;
    bool has_slices;
    double first_start;
    double last_end;
    double step_end;
    double batch_end;
    double came_last;
} rank_totals;

/* One slice of the trace. What does not apply to its category is 0. */
typedef struct slice {
    int rank;
    const char *name;
    size_t name_length;
    double start;
    double length;
    double blocked;
    double transfer;
    double input;
    double input_before;
    double tensors;
    double bytes;
    double sent_bytes;
    double network_bytes;
    double rows;
    double zero_rows_percent;
    bool knows_zero_rows;
    bool came_last;
    bool has_failed;
    bool is_ordered;
} slice;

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
    /* All ranks' steps by their number, `bucket_steps` to a bucket. */
    measures history[HISTORY_BUCKETS];
    uint64_t bucket_steps;
    tensors tensors;
    double operation_bytes;
    /* The sparse matrices are mostly zeros. The unseen ones have an embedding's shape, but their
     * zero rows were not counted. */
    embedding_totals sparse;
    embedding_totals unseen;
    double lost_bytes;
    bool has_losses;
    bool is_cut_short;
} totals;

/* Returns false if memory ran out; free it either way. One that is all zeros may be freed too. */
bool totals_init(totals *self, int rank_count, int host_count);
void totals_free(totals *self);

/* Widens the time span of the slice's rank. Call it before the function for the slice's category.
 */
void totals_extend_span(totals *self, const slice *any);

void totals_add_step(totals *self, const slice *step);
void totals_add_input(totals *self, const slice *input);
void totals_add_blocked(totals *self, const slice *blocked);
void totals_add_batch(totals *self, const slice *batch);
void totals_add_operation(totals *self, const slice *operation);
void totals_add_loss(totals *self, const slice *loss);

#endif
