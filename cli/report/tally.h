/* The sums of a trace's slices. Their size depends on the number of ranks alone. All times are in
 * microseconds. */
#ifndef REPORT_TALLY_H
#define REPORT_TALLY_H

#include "tensors.h"

enum {
    WARM_UP_STEPS = 2,
    HISTORY_BUCKETS = 128
};

/* What is summed. The first four are the parts of a step. */
enum {
    INPUT,
    COMPUTE,
    WAITING,
    COMMUNICATION,
    PART_COUNT,
    /* Time between steps that no period includes. */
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

typedef struct rank_tally {
    short_name host;
    measures warm_up;
    measures steady;
    /* From the slices since its last step, and so from all if it marks none. */
    measures open;
    bool has_slices;
    double first_start;
    double last_end;
    double step_end;
    double batch_end;
    double came_last;
} rank_tally;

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
typedef struct tables {
    short_name name;
    double bytes;
    double rows;
    double zero_rows_percent;
    double all_bytes;
} tables;

typedef struct tally {
    int rank_count;
    int host_count;
    rank_tally *ranks;
    /* All ranks' steps by their number, `bucket_steps` to a bucket. */
    measures history[HISTORY_BUCKETS];
    uint64_t bucket_steps;
    tensors tensors;
    double operation_bytes;
    /* Those that are mostly zeros, and those of an embedding's shape whose rows were not seen. */
    tables sparse;
    tables unseen;
    double lost_bytes;
    bool has_losses;
    bool is_cut_short;
} tally;

/* False if memory ran out. Free it all the same, as one that is all zeros may be. */
bool tally_init(tally *self, int rank_count, int host_count);
void tally_free(tally *self);

/* For every slice, before the one of those below that suits its category. */
void tally_extend(tally *self, const slice *any);

void tally_step(tally *self, const slice *step);
void tally_input(tally *self, const slice *input);
void tally_blocked(tally *self, const slice *blocked);
void tally_batch(tally *self, const slice *batch);
void tally_operation(tally *self, const slice *operation);
void tally_loss(tally *self, const slice *loss);

#endif
